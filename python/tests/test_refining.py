import asyncio

import pytest

from sayso import Draft, Progress, Refiner

REFINER = Refiner(validate=int, fallback=lambda: -1, max_attempts=3)


@pytest.mark.parametrize(
    ("drafts", "ended"),
    [
        ([Draft("7")], (7, "first_pass", 1, 1)),
        ([Draft("0", model_calls=0)], (0, "first_pass", 1, 0)),
        ([Draft("x", model_calls=3), Draft("7")], (7, "retry", 2, 4)),
        ([Draft("x"), Draft("y"), Draft("7")], (7, "retry", 3, 3)),
        ([Draft("x"), Draft("y"), Draft("z"), Draft("7")], (-1, "fallback", 3, 3)),
    ],
)
def test_it_retries_with_feedback_up_to_its_bound(drafts, ended):
    told = []

    def draft(feedback):
        told.append(feedback)
        return drafts[len(told) - 1]

    async def awaited(feedback):
        return draft(feedback)

    progress = REFINER.run(draft)
    assert (progress.value, progress.source, progress.attempts, progress.model_calls) == ended
    assert told[0] is None
    assert all(repr(earlier.content) in feedback for earlier, feedback in zip(drafts, told[1:], strict=False))
    told.clear()
    assert asyncio.run(REFINER.arun(awaited)) == progress
    with pytest.raises(RuntimeError, match="has ended"):
        REFINER.judge(progress, Draft("1"))


def test_a_fault_in_the_validator_is_not_a_rejection():
    with pytest.raises(TypeError):
        REFINER.judge(Progress(), Draft(None))
