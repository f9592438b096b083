import pytest

from orchestrator.recipe import NgramRecipe, Recipe
from tests.commands.conftest import here  # noqa: F401


@pytest.fixture(scope="session")
def tfidf_only(tmp_path_factory):
    from tests.shipping.ensembles import write_ensemble

    return write_ensemble(
        tmp_path_factory.mktemp("tfidf") / "aaaa", [NgramRecipe(1, False)], ("title", "body")
    )


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, tiny):
    from tests.shipping.ensembles import write_ensemble

    recipes = [Recipe(tiny["bert"], 1, pooling="mean"), NgramRecipe(1, False)]
    return write_ensemble(tmp_path_factory.mktemp("mixed") / "bbbb", recipes)
