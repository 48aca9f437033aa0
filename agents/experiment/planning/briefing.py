"""All that the model sees: fixed instructions, then a briefing whose every part has a cap.

Caps are in tokens, by an estimate that errs high and is the same on every machine.
"""

from collections.abc import Iterable

from ....engine import BaseMessage, HumanMessage, SystemMessage
from ....engine.llm import estimate_tokens
from ....tools.experiments import Spec
from ....tools.search import Categorical, Ordered, Parameter
from ...campaign.hypotheses import assess
from ...campaign.phrases import assignments, clip, estimate, one_line
from ...campaign.state import SEARCH
from ..actions import offered
from ..guards import must_experiment
from ..session import Situation
from ..view import Campaign
from ..wording.effects import trends
from .evidence import asked_for_analysis, evidence, is_digest, related_rows, row, shows_analysis
from .notes import NOTHING_FOUND
from .toolbox import call_text, tool_line

MAX_LEVELS = 200  # of one parameter
MINOR = 0.1  # an effect that explains less of the variation than this
OBJECTIVE_TOKENS = 1000
SENTENCE_TOKENS = 200  # a description, a hypothesis, a note or a guard's correction
STEERING_TOKENS = 800
FINDINGS_TOKENS = 700
SUMMARY_TOKENS = 200
ANALYSIS_TOKENS = 25  # for each parameter, and once more for the rest
NEW_TOOL_RESULT_TOKENS = 600
OLD_TOOL_RESULT_TOKENS = 150
TOOL_RESULTS_TOKENS = 2000  # room for the three calls that may come in a row


def brief(situation: Situation) -> list[BaseMessage]:
    """The usual `Prompter`."""
    lines = [*what_is_known(situation.campaign), question(situation)]
    return [SystemMessage(instructions(situation)), HumanMessage("\n".join(lines))]


def what_is_known(campaign: Campaign) -> list[str]:
    return [
        *_findings(campaign),
        *_tool_results(campaign),
        *related_rows(campaign),
        *evidence(campaign),
        *_figures(campaign),
        *_own_thoughts(campaign),
        *from_the_user(campaign),
        *_last_step(campaign),
    ]


def instructions(situation: Situation) -> str:
    """What stays the same for a whole run, so that a provider's prompt cache can hit."""
    spec = situation.campaign.spec
    parameters = spec.space.parameters
    lines = [
        f"You plan experiments. {clip(spec.objective, OBJECTIVE_TOKENS)}",
        *map(_parameter_line, parameters.values()),
        *(f"Require {constraint.text}" for constraint in spec.space.constraints),
        f"Aim: {'; '.join(_aim(spec, name) for name in spec.metrics)}",
        f"Rows: {'|'.join(parameters)}→{'|'.join(spec.metrics)}",
    ]
    if situation.tools:
        lines += ["Tools:", *map(tool_line, situation.tools.values())]
    if situation.notes:
        lines += ["The user's notes:", situation.notes]
    return "\n".join(lines)


def candidate_lines(situation: Situation) -> list[str]:
    """The surrogate's candidates, each with its prediction."""
    campaign, wanted = situation.campaign, situation.wanted
    first, total = len(campaign.budgeted) + 1, campaign.spec.budget.trials
    which = f"trial {first}" if wanted == 1 else f"trials {first}-{first + wanted - 1}"
    predicting = any(candidate.predicted for candidate in situation.candidates)
    legend = "best first; predicted mean±sd" if predicting else "spread out; no predictions yet"
    lines = [f"Candidates for {which} of {total} ({legend}):"]
    # The surrogate is falsely sure of a metric that has had only one value so far.
    varied = [
        n for n, m in campaign.spec.metrics.items() if m.formula or len({*campaign.values(n)}) > 1
    ]
    for position, candidate in enumerate(situation.candidates, 1):
        expected = {name: each for name, each in candidate.predicted.items() if name in varied}
        values = (estimate(*expected[n]) if n in expected else "?" for n in campaign.spec.metrics)
        prediction = f"→{'|'.join(values)}" if expected else ""
        lines.append(f"{position}) {row(campaign, candidate.params)}{prediction}")
    return lines


def question(situation: Situation) -> str:
    """The end of a briefing: the candidates, and what is allowed now."""
    campaign, wanted = situation.campaign, situation.wanted
    lines = candidate_lines(situation)
    lines.append("Reply in JSON: short reason, action, optional note to keep.")
    lines += [f"{name}: {action.line}" for name, action in offered(situation).items()]
    if shared := campaign.shared_by(situation.batch):
        lines.append(f"All of this batch must have {assignments(shared)}.")
    if wanted > 1:
        lines.append(f'Plan all {wanted} at once, as runs: [{{"candidate":1}},{{"params":…}},…]')
    if situation.own_allowed and not any(each.predicted for each in situation.candidates):
        lines.append("Your own params keep their turns while they score as well as candidates do.")
    if situation.own_allowed == 0:
        lines.append("The surrogate's turn: only candidates.")
    elif situation.own_allowed < wanted:
        lines.append(f"At most {situation.own_allowed} of the runs may have your own params.")
    if must_experiment(campaign):
        lines.append("You must DESIGN_RUN now.")
    return "\n".join(lines)


def from_the_user(campaign: Campaign) -> list[str]:
    """The spec's hypothesis, and as much of the latest steering as fits."""
    hypothesis = clip(campaign.spec.hypothesis, STEERING_TOKENS)
    said = (
        f"The user said after trial {each['after_trial']}: {clip(each['text'], STEERING_TOKENS)}"
        for each in reversed(campaign.state["steering"])
        if each["text"]
    )
    stated = [f"The user's hypothesis: {hypothesis}"] if hypothesis else []
    return [*stated, *reversed(_fitting(said, STEERING_TOKENS))]


def _parameter_line(parameter: Parameter) -> str:
    values = parameter.describe()
    if isinstance(parameter, Categorical | Ordered) and len(parameter.levels) <= MAX_LEVELS:
        values = f"{', '.join(map(str, parameter.levels))} {parameter.unit}".rstrip()
    condition = f"; only when {parameter.when}, else -" if parameter.when else ""
    condition += "; one value for a whole batch" if parameter.per_batch else ""
    meaning = f" ({clip(parameter.description, SENTENCE_TOKENS)})" if parameter.description else ""
    return one_line(f"{parameter.name}{meaning}: {values}{condition}")


def _aim(spec: Spec, name: str) -> str:
    metric = spec.metrics[name]
    details = [metric.unit] if metric.unit and metric.direction else []
    if metric.formula:
        details.append(f"exactly {clip(metric.formula, SENTENCE_TOKENS)}")
    if metric.best_possible is not None:
        details.append(f"best possible {metric.best_possible:g}")
    if spec.budget.target is not None and name == spec.objectives[0]:
        details.append(f"stop at {spec.budget.target:g}")
    return metric.aim_in_words(name) + (f" ({', '.join(details)})" if details else "")


def _findings(campaign: Campaign) -> list[str]:
    passages = _fitting(campaign.state["findings"], FINDINGS_TOKENS)
    lines = [f"- {clip(passage, FINDINGS_TOKENS)}" for passage in passages]
    return ["Found by searching:", *lines] if lines else []


def _tool_results(campaign: Campaign) -> list[str]:
    """The latest result of each distinct call. Those since the last trial get the most room."""
    lines: dict[str, str] = {}
    cap = NEW_TOOL_RESULT_TOKENS
    for step in reversed(campaign.state["steps"]):
        if "trial" in step:
            cap = OLD_TOOL_RESULT_TOKENS
        elif "tool" in step and (call := call_text(step)) not in lines:
            lines[call] = f"{call} gave: {clip(step['result'], cap)}"
    kept = _fitting(lines.values(), TOOL_RESULTS_TOKENS)
    return ["Tool results:", *reversed(kept)] if kept else []


def _figures(campaign: Campaign) -> list[str]:
    """The summary, once not every trial is shown, and the analysis. Both cover all results."""
    lines = []
    if is_digest(campaign):
        lines.append(f"Summary: {clip(campaign.state['summary']['text'], SUMMARY_TOKENS)}")
    if shows_analysis(campaign):
        lines += _analysis(campaign)
    for trial in map(campaign.trial, campaign.state["latest"][-1:]):
        if "log" in trial and trial["status"] != "failed":
            lines.append(f"Latest log: {trial['log']['digest']}")
    return lines


def _analysis(campaign: Campaign) -> list[str]:
    """A line for each metric. Unless the model asked for it, minor effects are left out."""
    spec, asked_for, lines = campaign.spec, asked_for_analysis(campaign), []
    for analysis in campaign.analysis:
        effects = [e for e in analysis["parameters"] if asked_for or e["importance"] >= MINOR]
        if (effects or asked_for) and analysis["metric"] in spec.reported:
            text = trends(spec, {**analysis, "parameters": effects})
            of_metric = f" of {analysis['metric']}" if len(spec.metrics) > 1 else ""
            lines.append(f"Analysis{of_metric}: {clip(text, ANALYSIS_TOKENS * (len(effects) + 1))}")
    return lines


def _own_thoughts(campaign: Campaign) -> list[str]:
    """The latest hypothesis that is not the user's, with its evidence, and the model's note."""
    hypotheses, lines = campaign.state["hypotheses"], []
    if own := [index for index, each in enumerate(hypotheses) if each["by"] != "person"]:
        current = assess(campaign, own[-1])
        standing = f"{current['verdict']}: {current['evidence']}"
        lines.append(f"Hypothesis: {clip(current['text'], SENTENCE_TOKENS)} ({standing})")
    if memo := campaign.state["memo"]:
        lines.append(f"Your note: {clip(memo, SENTENCE_TOKENS)}")
    return lines


def _last_step(campaign: Campaign) -> list[str]:
    """What became of the model's last reply, where no other part shows it."""
    answered = (step for step in reversed(campaign.state["steps"]) if "calls" in step)
    if (step := next(answered, None)) is None:
        return []
    if "note" in step:
        return [f"Last reply: {clip(step['note'], SENTENCE_TOKENS)}"]
    if step["action"] == SEARCH and step["result"].startswith(NOTHING_FOUND):
        return [clip(step["result"], SENTENCE_TOKENS)]
    return []


def _fitting(lines: Iterable[str], tokens: int) -> list[str]:
    """As many whole lines as fit, and at least the first."""
    kept: list[str] = []
    for line in lines:
        tokens -= estimate_tokens(line)
        if kept and tokens < 0:
            break
        kept.append(line)
    return kept
