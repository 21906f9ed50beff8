"""Word files made from their paragraphs' XML."""

import io
import zipfile

import docx
from docx.oxml import parse_xml

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def saved(*paragraphs):
    document, output = docx.Document(), io.BytesIO()
    for content in paragraphs:
        document.element.body.insert(-1, parse_xml(f"<w:p {W}>{content}</w:p>"))
    document.save(output)
    return output.getvalue()


def repacked(content, changes):
    output, original = io.BytesIO(), zipfile.ZipFile(io.BytesIO(content))
    members = {name: original.read(name) for name in original.namelist()} | changes
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in members.items():
            archive.writestr(name, own)
    return output.getvalue()


TEXT_BOX = f"<w:r><w:pict><w:txbxContent><w:p>{run('The dog')}</w:p></w:txbxContent></w:pict></w:r>"
