"""What an experiment may say of a run, so that a report knows what to compare it with."""

from typing import Annotated, Literal

from pydantic import Field

Role = Literal["method", "rival", "control"]
# A score's is on its own scale, where 0.03 is 3 points. A cost's is a share of the rival's, and None only names it.
Margins = dict[str, Annotated[float, Field(gt=0, le=1)] | None]
