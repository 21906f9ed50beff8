"""Word's DOCX files."""
