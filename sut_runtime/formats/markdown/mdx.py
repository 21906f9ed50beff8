"""MDX is Markdown with JavaScript's components and expressions in it."""

from sut_runtime.formats.document import Document
from sut_runtime.formats.markdown import parser as markdown


def parse(source: str) -> Document:
    return markdown.parse(source, is_mdx=True)
