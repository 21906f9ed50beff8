"""MDX: Markdown with JavaScript's components and expressions in it."""

from sut_runtime.formats import markdown
from sut_runtime.formats.document import Document


def parse(source: str) -> Document:
    return markdown.parse(source, is_mdx=True)
