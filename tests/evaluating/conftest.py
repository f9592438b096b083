from tests.commands.conftest import here, without_ray  # noqa: F401
from tests.experiments.conftest import lab  # noqa: F401
