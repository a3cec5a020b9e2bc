"""What documents take for granted of the standard schemas, so that none is fetched."""

from typing import Any

from zeep import ns

ENCODING_11, ENCODING_12 = (
    "http://schemas.xmlsoap.org/soap/encoding/",
    "http://www.w3.org/2003/05/soap-encoding",
)
XML, XMIME = "http://www.w3.org/XML/1998/namespace", "http://www.w3.org/2005/05/xmlmime"
ARRAY_TYPE, ITEM_TYPE = f"{{{ENCODING_11}}}arrayType", f"{{{ENCODING_12}}}itemType"
ARRAY_SIZE = f"{{{ENCODING_12}}}arraySize"
ARRAY_MARKS = (ARRAY_TYPE, ITEM_TYPE)

_SIMPLE = "string boolean int integer long short byte float double decimal date dateTime base64Binary"


def _attributes(*names: str) -> str:
    return "".join(f'<attribute name="{name}" type="string"/>' for name in names)


def _encoding(*marks: str) -> str:
    return (
        f'{_attributes(*marks)}<group name="Array"><sequence>'
        '<any minOccurs="0" maxOccurs="unbounded" processContents="lax"/></sequence></group>'
        '<attributeGroup name="commonAttributes"/><attributeGroup name="arrayAttributes">'
        + "".join(f'<attribute ref="own:{mark}"/>' for mark in marks)
        + '</attributeGroup><complexType name="Array"><group ref="own:Array" minOccurs="0"/>'
        f'<attribute ref="own:{marks[0]}"/></complexType>'
        '<simpleType name="base64"><restriction base="base64Binary"/></simpleType>'
        + "".join(f'<simpleType name="{n}"><restriction base="{n}"/></simpleType>' for n in _SIMPLE.split())
    )


_CONTENTS = {
    ENCODING_11: _encoding("arrayType"),
    ENCODING_12: _encoding("itemType", "arraySize"),
    XML: _attributes("lang", "space", "base", "id"),
    XMIME: _attributes("contentType", "expectedContentTypes")
    + '<complexType name="base64Binary"><simpleContent><extension base="base64Binary">'
    '<attribute ref="own:contentType"/></extension></simpleContent></complexType>',
}
SCHEMAS = {
    space: f'<schema xmlns="{ns.XSD}" targetNamespace="{space}"'
    + ("" if space == XML else f' xmlns:own="{space}"')  # no other prefix may stand for it
    + f">{content}</schema>"
    for space, content in _CONTENTS.items()
}


def point_imports(root: Any) -> None:
    """At these schemas, unless the document brings its own copy."""
    own = {schema.get("targetNamespace") for schema in root.iter(f"{{{ns.XSD}}}schema")}
    for each in root.iter(f"{{{ns.XSD}}}import"):
        space, location = each.get("namespace"), each.get("schemaLocation")
        if space in SCHEMAS and space not in own and (not location or "://" in location):
            each.set("schemaLocation", space)
