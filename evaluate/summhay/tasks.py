"""SummHay's tasks: one for each query of each haystack, with the query as its prompt and the documents as material."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, PositiveInt

from evaluate.summhay.scoring import COVERAGE, judge_insight, lines_of, scores
from shared.errors import InfrastructureError, UserError
from shared.policy.judge import Judge
from shared.rows import FromJson, Row, read_rows
from shared.sandbox.base import Sandboxes
from shared.settings import Settings
from shared.tasks.base import Task
from shared.tasks.single_turn import SingleTurnTask, SingleTurnTasks
from shared.trajectory.record import Grade, Trajectory, Usage

_STORED = "summary_subtopic_"
STORED_COVERAGE = {"FULL_COVERAGE": 1.0, "PARTIAL_COVERAGE": 0.5, "NO_COVERAGE": 0.0}


class _Document(BaseModel):
    document_text: str
    insights_included: list[str]


class _Insight(BaseModel):
    insight_id: str
    insight: str


class _Subtopic(BaseModel):
    subtopic_id: str
    subtopic: str
    query: str
    insights: list[_Insight]
    summaries: Annotated[dict[str, list[str] | None], FromJson] = {}
    eval_summaries: Annotated[dict[str, list[dict[str, Any]] | None], FromJson] = {}


class _Haystack(BaseModel):
    topic: str
    documents: list[_Document]
    subtopics: list[_Subtopic]


class Insight(Settings):
    """A finding that the answer to a query should cover."""

    text: str
    sources: frozenset[int]  # the documents that hold it, from 1


class Query(SingleTurnTask):
    """One query about a haystack. A judge grades the answer on each of its insights."""

    grader_revision = 2

    insights: dict[str, Insight]
    stored: dict[str, tuple[list[str], list[dict[str, Any]]]]  # each system's lines, and a judge's verdicts on them
    judge: Judge | None = None

    async def grade_reply(self, reply: str, sandboxes: Sandboxes) -> Grade:
        lines = lines_of(reply)
        if not lines:
            return self._graded({key: scores(0, "", ()) for key in self.insights})
        assert self.judge
        judge = self.judge.model_copy()
        parts = {}
        usage: list[Usage] = []
        try:
            for key, insight in self.insights.items():
                ruling = await judge_insight(judge, lines, insight.text)
                found = ruling.reply
                if found is None:
                    raise InfrastructureError(f"The judge gave no verdict on an insight. {ruling.problem}")
                line = "" if found.verdict == "none" else lines[int(found.line or 0) - 1]
                parts[key] = scores(COVERAGE[found.verdict], line, insight.sources)
                usage += ruling.usage
        finally:
            await judge.close()
        return self._graded(parts, usage)

    async def grade_again(self, trajectory: Trajectory, sandboxes: Sandboxes) -> Grade | None:
        """The judge's verdicts were paid for, and stand unless the summary was cut off."""
        if not trajectory.grade or not self.is_forfeit(trajectory):
            return trajectory.grade
        nothing = await super().grade_again(trajectory, sandboxes)
        return nothing.model_copy(update={"usage": trajectory.grade.usage}) if nothing else None

    def stored_grade(self, system: str) -> Grade:
        """The grade of a system's stored answer. A verdict that names no line keeps its coverage, and cites nothing."""
        lines, verdicts = self.stored[system]
        numbered = {str(number): line for number, line in enumerate(lines, 1)}
        parts = {}
        try:
            for verdict in verdicts:
                key = verdict["insight_id"]
                number = str(verdict.get("bullet_id")).removesuffix(".0")
                coverage = STORED_COVERAGE[verdict["coverage"]]
                parts[key] = scores(coverage, numbered.get(number, ""), self.insights[key].sources)
        except KeyError as error:
            raise UserError(
                f"The stored verdicts of {system} on the query {self.id} cannot be read: {error}"
            ) from error
        return self._graded(parts)

    def _graded(self, parts: dict[str, dict[str, float]], usage: Sequence[Usage] = ()) -> Grade:
        reward = sum(part["joint"] for part in parts.values()) / len(parts)
        missed = [f"- {self.insights[key].text}" for key, part in parts.items() if part["coverage"] < 1]
        detail = ""
        if missed:
            detail = "\n".join([f"Some insights are not fully covered: {len(missed)} of {len(parts)}.", *missed])
        elif reward < 1:
            detail = "Every insight is covered, but some citations are wrong or missing."
        return Grade(reward=reward, detail=detail, parts=parts, usage=tuple(usage))


class Haystacks(SingleTurnTasks):
    """SummHay's set of tasks, in which a row is a haystack and gives a task for each of its queries."""

    question: str  # {topic}, {subtopic}, {query}, {count}
    documents: PositiveInt | None = None  # only the first so many, and the insights that they hold

    def rows(self) -> list[Row]:
        """The haystacks. In a folder, the other JSON files that the authors keep beside them are passed over."""
        if not self.path or not self.path.expanduser().is_dir():
            return super().rows()
        files = sorted(self.path.expanduser().glob("[!.]*.json"))
        rows = [row for file in files for row in read_rows(file) if {"documents", "subtopics"} & set(row.fields)]
        if not rows:
            raise UserError(f"{self.path} holds no haystack: a JSON file with `documents` and `subtopics`.")
        return rows

    def tasks(self, row: Row) -> Sequence[Task]:
        haystack = row.parse(_Haystack)
        documents = dict(enumerate(haystack.documents[: self.documents], 1))
        material = "\n\n".join(f"Document {number}:\n{each.document_text}" for number, each in documents.items())
        queries = []
        for subtopic in haystack.subtopics:
            insights = self._insights(subtopic, documents)
            count = sum(bool(insight.sources) for insight in insights.values())
            words = {"topic": haystack.topic, "subtopic": subtopic.subtopic, "query": subtopic.query, "count": count}
            prompt = self.question.format(**words)
            fields = {"prompt": prompt, "material": material, "insights": insights, "stored": _stored(subtopic)}
            if insights:
                queries.append(row.parse(Query, id=subtopic.subtopic_id, grade_cut_off=self.grade_cut_off, **fields))
        return queries

    def _insights(self, subtopic: _Subtopic, documents: dict[int, _Document]) -> dict[str, Insight]:
        """The subtopic's insights, by id. Of a shortened haystack, only those that its documents hold."""
        insights = {}
        for insight in subtopic.insights:
            key = insight.insight_id
            sources = frozenset(number for number, each in documents.items() if key in each.insights_included)
            if sources or not self.documents:
                insights[key] = Insight(text=insight.insight, sources=sources)
        return insights


def _stored(subtopic: _Subtopic) -> dict[str, tuple[list[str], list[dict[str, Any]]]]:
    """For each system that has a judged answer in the file: its lines, and the verdicts on them."""
    stored = {}
    for name, lines in subtopic.summaries.items():
        verdicts = subtopic.eval_summaries.get(name)
        if lines is not None and verdicts:
            stored[name.removeprefix(_STORED)] = lines, verdicts
    return stored
