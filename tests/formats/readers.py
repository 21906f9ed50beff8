"""Reads and writes catalogues with libraries that the product does not use."""

import io

import javaproperties
import openstep_plist
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import (
    DoubleQuotedScalarString,
    LiteralScalarString,
    SingleQuotedScalarString,
)
from translate.storage.aresource import AndroidResourceFile, AndroidResourceUnit


def read_yaml(text, version=(1, 2)):
    reader = YAML(typ="safe", pure=True)
    reader.version = version
    return reader.load(text)


def read_android(text):
    """Each string by its name, as it is with no escapes. An array's items are `name[0]` and on."""
    units = AndroidResourceFile.parsestring(text.encode()).units
    return {unit.getid(): getattr(unit.target, "strings", unit.target) for unit in units}


def write_yaml(strings, rng):
    writer, output = YAML(), io.StringIO()
    writer.width = rng.choice((20, 80))
    styles = (str, SingleQuotedScalarString, DoubleQuotedScalarString, LiteralScalarString)
    writer.default_flow_style = rng.random() < 0.2
    # Like Ruby, the product refuses a block that starts with a tab.
    styled = {key: rng.choice(styles[: 4 - ("\t" in s[:7])])(s) for key, s in strings.items()}
    writer.dump(styled, output)
    return output.getvalue()


def write_android(strings, _):
    file = AndroidResourceFile()
    for key, text in strings.items():
        unit = AndroidResourceUnit(key)
        unit.setid(key)
        file.addunit(unit)
        unit.target = text
    return bytes(file).decode()


def write_strings(strings, rng):
    escapes = rng.random() < 0.5
    pairs = ([openstep_plist.dumps(s, unicode_escape=escapes) for s in p] for p in strings.items())
    return "".join(f"{key} = {text};\n" for key, text in pairs)


def write_properties(strings, rng):
    separator, is_ascii = rng.choice(("=", " : ", " ")), rng.random() < 0.5
    return javaproperties.dumps(strings, separator, timestamp=False, ensure_ascii=is_ascii)


READERS = {
    "yaml": read_yaml,
    "android": read_android,
    "strings": openstep_plist.loads,
    "properties": javaproperties.loads,
}
WRITERS = {
    "yaml": write_yaml,
    "android": write_android,
    "strings": write_strings,
    "properties": write_properties,
}
