-- Every column of every view, with its type, range and meaning.
from (values
    {% for view, columns in dictionary.items() %}
    {% for column in columns %}
    (
        {{ view | literal }}, {{ column.name | literal }}, {{ column.sql_type | literal }}, {{ column.nullable }},
        {{ "null" if column.lowest is none else column.lowest }},
        {{ "null" if column.highest is none else column.highest }}, {{ column.meaning | literal }}
    ),
    {% endfor %}
    {% endfor %}
) as dictionary (view, name, type, nullable, lowest, highest, meaning)
