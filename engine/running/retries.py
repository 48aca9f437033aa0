"""A node's `retry_policy`, as a wrapper around its task's attempts."""

from collections.abc import Sequence

from ..control import RetryPolicy
from ..errors import ReplayError
from ..structure.node import Attempt
from .task import Task, describe


async def with_retries(policies: Sequence[RetryPolicy], task: Task, attempt: Attempt) -> None:
    """Attempt the task until it passes. The first policy that covers an error sets the terms."""
    while True:
        try:
            return await attempt()
        except ReplayError:  # only the user may accept that the node goes another way
            raise
        except Exception as error:
            policy = next((policy for policy in policies if policy.covers(error)), None)
            if policy is None or task.retries + 1 >= policy.max_attempts:
                raise
            task.add_event({"kind": "retry", "error": describe(error)})
        await task.driver.sleep(policy.delay(task.retries))
        task.retries += 1
        task.reached = ()  # the node starts again from its top
