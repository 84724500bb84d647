import random

import pytest
import torch

pytestmark = pytest.mark.slow


def test_rows_are_picked_as_verl_picks_them():
    from verl.utils import tensordict_utils as tu

    from shared.training.jagged import rows_at

    rng = random.Random(0)
    for _ in range(20):
        lengths = [rng.randint(1, 9) for _ in range(rng.randint(1, 6))]
        columns = {
            "ids": tu.nested_tensor_from_tensor_list([torch.randint(99, (length,)) for length in lengths]),
            "positions": tu.nested_tensor_from_tensor_list([torch.rand(4, length) for length in lengths]),
            "dense": torch.rand(len(lengths)),
        }
        batch = tu.get_tensordict(columns, {"temperature": 0.7})
        places = rng.choices(range(len(lengths)), k=rng.randint(1, 6))
        ours, verls = rows_at(batch, places), tu.index_select_tensor_dict(batch, places)
        assert ours["temperature"] == 0.7
        for name in columns:
            assert [row.tolist() for row in ours[name].unbind()] == [row.tolist() for row in verls[name].unbind()]
        assert torch.equal(*(each["ids"].to_padded_tensor(-1) for each in (ours, verls)))
