"""HTML: whole pages, and the blocks of it that Markdown holds."""
