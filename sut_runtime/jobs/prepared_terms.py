"""A request's `glossary` that is indexed once, for all the requests that share it."""

from collections.abc import Mapping

from sut_runtime.segmentation.glossary import Glossary


class PreparedTerms(dict[str, str]):
    """Put it in a request with `model_copy`, since validation would make a plain dict of it."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        super().__init__(terms)
        self.glossary = Glossary(terms)
