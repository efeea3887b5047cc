-- The first 32 bits of each text feature's MD5, which any language can repeat.
select
    {% for feature in spec.features if feature.kind == "text" %}
    ('0x' || md5(texts.{{ feature.source | identifier }})[:8])::uinteger as {{ feature.source | identifier }},
    {% endfor %}
from texts
