"""Lines as real programs lay them out, with made-up data. In each, `t` is the time and `n` the line's number."""

from datetime import datetime, timedelta

START = datetime(2024, 3, 30)
STEP = timedelta(hours=6)
_FRENCH = {3: "mars", 4: "avril"}
_GERMAN = {3: "Mär", 4: "Apr"}

FORMATS = {
    "syslog": "{t:%b %e %T} gate sshd[9]: n{n}",
    "RFC 5424": "<34>1 {t:%FT%T}.003Z gate su - ID47 - n{n}",
    "French journal": "{french} {t:%d %T} gate cron[9]: n{n}",
    "German journal": "{german} {t:%d %T} gate cron[9]: n{n}",
    "Japanese journal": "{t.month:2}月 {t:%d %T} gate cron[9]: n{n}",
    "grep -H": "app-2023-01-05.log:{t:%b %e %T} gate app: n{n}",
    "grep -Hn with a time": "logs/2023-01-05T10:00:00/app.log:{n}:{t:%F %T} n{n}",
    "access log": '10.0.0.{n} - - [{t:%d/%b/%Y:%T} +0000] "GET /n{n} HTTP/1.1" 200 5',
    "Apache errors": "[{t:%a %b %d %T}.123456 {t:%Y}] [core:error] [pid 7] n{n}",
    "nginx errors": "{t:%Y/%m/%d %T} [error] 7#7: n{n}",
    "load balancer": "https {t:%FT%T}.120000Z app/a 10.0.0.1:40 200 n{n} {earlier:%FT%T}.100000Z",
    "CloudFront": "{t:%F\t%T}\tFRA2\tGET\t/n{n}\t200",
    "Squid": "{unix}.123     45 10.0.0.1 TCP_MISS/200 512 GET http://a.example/n{n}",
    "HAProxy": "{t:%b %e %T} lb haproxy[7]: 10.0.0.1:33 [{earlier:%d/%b/%Y:%T}.655] web n{n}",
    "uWSGI": "[pid: 7|app: 0|req: {n}/9] 10.0.0.1 () {{34 vars in 610 bytes}} [{t:%a %b %e %T %Y}] GET /n{n}",
    "strace": '4100 {unix}.000100 write(6, "2020-01-05T10:00:00 n{n}", 32) = 32',
    "audit": "type=LOGIN msg=audit({unix}.250:9): n{n}",
    "old Redis": "7:M {t:%d %b %T}.123 * n{n}",
    "Redis": "7:M {t:%d %b %Y %T}.123 * n{n}",
    "PostgreSQL": "{t:%F %T}.123 UTC [7] LOG:  n{n} at 2019-05-05 10:00:00",
    "old MySQL": "{t:%y%m%d} {t.hour:2}:{t:%M:%S} [Note] n{n}",
    "Tomcat": "{t:%d-%b-%Y %T}.123 INFO [main] n{n}",
    "java.util.logging": "{t:%b} {t.day}, {t:%Y} {hour}:{t:%M:%S %p} org.app.Main n{n}",
    "Windows": "Information {t.month}/{t.day}/{t:%Y} {hour}:{t:%M:%S %p} Service n{n}",
    "two-digit year": "{t:%d/%m/%y %T} INFO n{n}",
    "Spark": "{t:%y/%m/%d %T} INFO Executor: n{n}",
    "German": "{t:%d.%m.%Y %T} n{n}",
    "HDFS": "{t:%y%m%d %H%M%S} 148 INFO dfs.DataNode: n{n}",
    "DB2": "{t:%F-%H.%M.%S}.123456+000 I1 n{n}",
    "klog": "I{t:%m%d %T}.123456       1 main.go:9] n{n}",
    "Android": "{t:%m-%d %T}.123  1702  2395 D Window: n{n}",
    "Proxifier": "[{t:%m.%d %T}] chrome.exe - n{n}",
    "Chrome": "[7:9:{t:%m%d/%H%M%S}.123456:ERROR:a.cc(9)] n{n}",
    "Zabbix": "{n:6}:{t:%Y%m%d:%H%M%S}.123 n{n}",
    "sssd": "({t:%a %b %e %T:123456 %Y}) [sssd] n{n}",
    "time before date": "{t:%T %d/%m/%Y} n{n}",
    "OpenStack": "nova.log.1.2017-05-16_13:53:08 {t:%F %T}.008 25746 INFO nova n{n}",
    "Rails": 'Started GET "/n{n}" for 10.0.0.1 at {t:%F %T} +0000',
    "Ruby": "I, [{t:%FT%T}.123456 #7]  INFO -- : n{n}",
    "Fortinet": "date={t:%F} time={t:%T} devname=a n{n}",
    "logfmt": 'level=info expires=2031-01-0{digit}T00:00:00Z ts={t:%FT%T}Z msg="n{n}"',
    "Cloudflare": '{{"ClientIP": "10.0.0.1", "URI": "/n{n}", "EdgeStartTimestamp": {unix}000000000}}',
    "log4j2": '{{"instant":{{"epochSecond":{unix},"nanoOfSecond":5}},"level":"INFO","message":"n{n}"}}',
    "OpenTelemetry": '{{"body":"n{n}","timeUnixNano":"{unix}000000000","severityText":"INFO"}}',
    "MongoDB": '{{"t":{{"$date":"{t:%FT%T}.123+00:00"}},"s":"I","msg":"n{n}"}}',
    "Docker": '{{"log":"{{\\"time\\":\\"2019-05-05T10:00:00Z\\"}} n{n}\\n","time":"{t:%FT%T}.1Z"}}',
    "nested time": '{{"job":{{"a":"}}","b":{{}},"time":"{earlier:%FT%T}Z"}},"msg":"n{n} {{","time":"{t:%FT%T}Z"}}',
    "Kubernetes audit": '{{"object":{{"timestamp":"{earlier:%FT%T}Z"}},"n":{n},"stageTimestamp":"{t:%FT%T}Z"}}',
    "CEF": "CEF:0|V|P|1|7|n{n}|3|start={earlier:%FT%T}Z rt={unix}000",
    "Spanish Windows": "{t:%d/%m/%Y} {hour}:{t:%M:%S} {half}. m. n{n}",
    "Korean Windows": "{t:%F} {korean} {hour}:{t:%M:%S} n{n}",
    "Oracle": "{t:%d-%b-%y %I.%M.%S}.123456 {t:%p} n{n}",
    "Finnish": "{t.day}.{t.month}.{t:%Y} {t.hour}.{t:%M.%S} n{n}",
    "a number that is no zone": "{t:%F %T} -0{digit} dBm n{n}",
    "a name that is no PM": "{t:%F %T} PM-worker n{n}",
    "any key": '{{"id":{falling},"msg":"n{n}","when":{unix}}}',
}


def line(form: str, number: int, time: datetime | None = None) -> str:
    """Write one line of a log that has four lines a day from START on."""
    time = time or START + number * STEP
    return form.format(
        t=time,
        n=number,
        earlier=time - timedelta(seconds=70),
        unix=(time - datetime(1970, 1, 1)) // timedelta(seconds=1),
        falling=1_900_000_000 - number,
        digit=1 + number * 5 % 9,
        hour=time.hour % 12 or 12,
        half="ap"[time.hour // 12],
        korean=("오전", "오후")[time.hour // 12],
        french=_FRENCH.get(time.month),
        german=_GERMAN.get(time.month),
    )
