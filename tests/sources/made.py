"""These functions make small files of each format, and read them back as sources."""

import io
import tarfile
import zipfile
import zlib
from email.message import EmailMessage
from xml.sax.saxutils import escape

from aitools.core.events import ignore
from aitools.sources.finder import Finder

_OFFICE = "http://schemas.openxmlformats.org"
_SHEETS = f'xmlns="{_OFFICE}/spreadsheetml/2006/main"'
_RELATIONS = f"{_OFFICE}/officeDocument/2006/relationships"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def finder(notify=ignore, max_kept=1 << 32, **options):
    return Finder({"input": "auto", "max_input": 1 << 25, "max_kept": max_kept}, notify, **options)


def contents(sources):
    return {source.name: b"".join(source.chunks()).decode() for source in sources}


def read(argument, notify=ignore, **options):
    return contents(finder(notify, **options).find(str(argument)))


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files, mode="w"):
    """A value that is a pair of a type and a target makes a link or a special file."""
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (member.type, member.linkname), data = data, b""
            data = data.encode() if isinstance(data, str) else data
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def xlsx(sheets, formats=(), merged=(), has_positions=True):
    """A cell is text, a number, None, or a pair of its attributes and its XML. The style `s="1"` has `formats[0]`."""

    def cell(value, position):
        if isinstance(value, str):
            value = 't="inlineStr"', f"<is><t>{escape(value)}</t></is>"
        attributes, inside = value if isinstance(value, tuple) else ("", "" if value is None else f"<v>{value}</v>")
        return f"<c{position if has_positions else ''} {attributes}>{inside}</c>"

    codes = "".join(
        f'<numFmt numFmtId="{164 + index}" formatCode="{escape(code, {chr(34): "&quot;"})}"/>'
        for index, code in enumerate(formats)
    )
    styles = "".join(f'<xf numFmtId="{164 + index}"/>' for index in range(len(formats)))
    names = "".join(f'<sheet name="{name}" sheetId="{at}" r:id="r{at}"/>' for at, name in enumerate(sheets, 1))
    links = "".join(
        f'<Relationship Id="r{at}" Type="{_RELATIONS}/worksheet" Target="worksheets/{at}.xml"/>'
        for at in range(1, len(sheets) + 1)
    )
    package = f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">%s</Relationships>'
    files = {
        "_rels/.rels": package % f'<Relationship Id="r" Type="{_RELATIONS}/officeDocument" Target="xl/workbook.xml"/>',
        "xl/workbook.xml": f'<workbook {_SHEETS} xmlns:r="{_RELATIONS}"><sheets>{names}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": package % links,
        "xl/styles.xml": f'<styleSheet {_SHEETS}><numFmts>{codes}</numFmts><cellXfs><xf numFmtId="0"/>{styles}'
        "</cellXfs></styleSheet>",
    }
    merges = "<mergeCells>" + "".join(f'<mergeCell ref="{each}"/>' for each in merged) + "</mergeCells>"
    for at, rows in enumerate(sheets.values(), 1):
        if not isinstance(rows, str):
            rows = "".join(
                f'<row r="{row}">'
                + "".join(cell(value, f' r="{chr(65 + column)}{row}"') for column, value in enumerate(values))
                + "</row>"
                for row, values in enumerate(rows, 1)
            )
        files[f"xl/worksheets/{at}.xml"] = f"<worksheet {_SHEETS}><sheetData>{rows}</sheetData>{merges}</worksheet>"
    return zipped(files)


def paragraph(text, settings=""):
    return f"<w:p><w:pPr>{settings}</w:pPr><w:r><w:t>{escape(text)}</w:t></w:r></w:p>"


def docx(body, **parts):
    space = f'xmlns:w="{_OFFICE}/wordprocessingml/2006/main"'
    parts = {"document": f"<w:body>{body}</w:body>", **parts}
    return zipped({f"word/{name}.xml": f"<w:{name} {space}>{xml}</w:{name}>" for name, xml in parts.items()})


def pdf(pages):
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"", b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents %d 0 R/Resources<</Font<</F1 3 0 R>>>>>>"
    for text in pages:
        stream = zlib.compress(b"BT /F1 8 Tf 20 780 Td (%s) Tj ET" % text.encode())
        objects.append(b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(stream), stream))
        objects.append(page % len(objects))
    kids = b" ".join(b"%d 0 R" % (5 + 2 * index) for index in range(len(pages)))
    objects[1] = b"<</Type/Pages/Kids[%s]/Count %d>>" % (kids, len(pages))
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % numbered for numbered in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n"


def message(text, subject="Hello", attachment=None):
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "Zoë <zoe@example.com>", "help@example.com", subject
    mail["Date"] = "Mon, 04 Jan 2027 09:30:00 +0100"
    mail.set_content(text, cte="base64")
    if attachment:
        mail.add_attachment(attachment, "application", "pdf", filename="invoice.pdf")
    return mail.as_bytes()


def mbox(messages):
    return b"".join(b"From zoe@example.com Mon Jan  4 09:30:00 2027\n%s\n" % each for each in messages)
