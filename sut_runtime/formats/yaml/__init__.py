"""YAML catalogues, as Rails, Symfony and Hugo have them."""
