import pytest

from steppe.structs import CapacityConfig, InvalidInput, NodeArray, Shape
from steppe.structs.validation.capacity import validate_capacity


@pytest.mark.parametrize(
    "many", [{"min_count": 200}, {"placement_groups": [f"g{n}" for n in range(200)]}]
)
def test_templates_that_expand_too_far_are_refused(many):
    shape = Shape(name="s", cores=1, cpu=1000, memory=1000, disk=1000)
    fields = {"name": "a", "shapes": [shape], "node": {"meta": {"note": "x" * 2**20}}}
    validate_capacity(CapacityConfig(arrays=[NodeArray(**fields)]))
    with pytest.raises(InvalidInput, match="the most at one time is 128 MiB"):
        validate_capacity(CapacityConfig(arrays=[NodeArray(**fields, **many)]))
