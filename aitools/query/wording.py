"""This is what the model is told about kept data.

A small model's share of right answers moves with each of these words.
"""

from aitools.core.messages import ToolSpec

OUTLIERS = "unusual_rows"  # a view

# These follow the question, since a small model heeds only what it read last.
NOT_SEEN = "(You have seen only an outline and a sample. Query the data, or say that you answer from a sample.{})"
HAS_OUTLIERS = f" The view {OUTLIERS} has any that are unusual."

QUERY = ToolSpec(
    "query_data",
    "Run one read-only DuckDB SELECT over all of the user's data. Let the SQL do the counting and arithmetic."
    f" The view {OUTLIERS} has the rows with a number far from its mean, furthest first.",
    {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]},
)

EARLIER = " A name means the latest table that had it; the one before that is NAME_2, and so on."

SEARCH = ToolSpec(
    "search_data",
    "Find the lines or rows that match a regular expression, ignoring case. Gives their numbers and total count.",
    {
        "type": "object",
        "properties": {
            "pattern": {"type": "string"},
            "table": {"type": "string"},
            "context": {"type": "integer", "description": "lines around each"},
            "from_line": {"type": "integer"},
            "to_line": {"type": "integer"},
            "since": {"type": "string", "description": "ISO time"},
            "until": {"type": "string"},
        },
        "required": ["pattern"],
    },
)

# The embedded model gets one of these in place of the tools.
TABLE_GUIDE = """\
To see the user's data, reply with one DuckDB query in a ```sql block. Examples, for another table:

CREATE TABLE pets (species VARCHAR, town VARCHAR, born DATE, fee DECIMAL, note VARCHAR);

What percentage are cats?
```sql
SELECT 100.0 * SUM(CASE WHEN species = 'cat' THEN 1 ELSE 0 END) / COUNT(*) FROM pets
```

Which town paid the most for dogs?
```sql
SELECT town, SUM(fee) AS total FROM pets WHERE species = 'dog' GROUP BY town ORDER BY total DESC LIMIT 3
```

How many were born in March 2019?
```sql
SELECT COUNT(*) FROM pets WHERE YEAR(born) = 2019 AND MONTH(born) = 3
```

What did we earn from those born after 2020?
```sql
SELECT SUM(fee) FROM pets WHERE YEAR(born) > 2020
```

Show the ones that mention fleas.
```sql
SELECT * FROM pets WHERE note ILIKE '%flea%' LIMIT 10
```"""

LOG_GUIDE = """\
The digest of a log was computed from all of its lines, and a change or failure that it lists is a fault. \
For a count or for raw lines, reply with one DuckDB query in a ```sql block. \
Answer other questions in words, from the digest: what, when and how much. If it lists none, say so. Examples:

Is anything wrong?
The main change or failure in the digest is that ...

How many lines mention backups?
```sql
SELECT COUNT(*) FROM data WHERE text ILIKE '%backup%'
```

What happened, and why?
The main change or failure in the digest is that ...

Show the lines before 8:30.
```sql
SELECT text FROM data WHERE time < '2019-03-05 08:30:00' ORDER BY line DESC LIMIT 5
```"""
