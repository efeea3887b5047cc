-- The first 32 bits of each text's MD5, which any language can repeat.
select ('0x' || left(md5(text), 8))::uinteger as hash from texts
