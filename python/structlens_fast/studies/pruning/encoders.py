"""Prune a model that predicts no next token, and so has no loss to search, repair or judge by."""

from __future__ import annotations

from structlens_fast._types import Floats, JsonObject
from structlens_fast.about import WRITTEN_BY
from structlens_fast.feedback import notice
from structlens_fast.layers.metrics import METRICS
from structlens_fast.models.architecture import blocks_of, refuse_adapters
from structlens_fast.models.edits import Edits
from structlens_fast.models.loading import Loaded
from structlens_fast.models.removal import Removal
from structlens_fast.models.text.tokenizer import PromptOptions
from structlens_fast.runs.resume import IDENTITY
from structlens_fast.runs.run import Run
from structlens_fast.studies.pruning.calibration import Calibration, CalibrationText
from structlens_fast.studies.pruning.folder import FORMAT_VERSION
from structlens_fast.studies.pruning.plan import Plan
from structlens_fast.studies.pruning.pruned_model import Pruned
from structlens_fast.studies.pruning.search import least_influential, mean_influence
from structlens_fast.studies.shared.model_inputs import InputsRequest, ModelInputs
from structlens_fast.studies.shared.nodes import Selection
from structlens_fast.studies.shared.pipeline import ComparisonOptions


def _influence(
    loaded: Loaded, source: CalibrationText | ModelInputs, plan: Plan, run: Run
) -> Floats:
    metrics = (plan.metric,)
    if isinstance(source, CalibrationText):
        windows = Calibration.draw(loaded, source, source.samples_for(plan)).windows
        return mean_influence(loaded.reader, windows, metrics, run)[plan.metric]
    method = ComparisonOptions(metrics, adjacent=True, threads=run.threads)
    request = InputsRequest([], method, PromptOptions(), Selection(), inputs=source)
    return request.job(loaded, run, None).run_on(loaded.given).influence[plan.metric]


def prune_encoder(
    loaded: Loaded, source: CalibrationText | ModelInputs, plans: list[Plan], run: Run, edits: Edits
) -> Pruned:
    """Remove the blocks that the plan names, or those of least influence by its metric."""
    plan = plans[0]
    is_by_metric = plan.metric in METRICS or plan.blocks is not None
    if not is_by_metric or plan.repair or plan.heal_tokens or len(plans) > 1:
        raise ValueError(
            f"{loaded.name} cannot predict the next token, so it can only lose one set of blocks "
            "by a metric, as with --metric cos-base --no-repair"
        )
    refuse_adapters(loaded.given)
    depth = len(blocks_of(loaded.model))
    count = plan.blocks_to_remove(depth)
    record: JsonObject = {"format_version": FORMAT_VERSION, "written_by": WRITTEN_BY}
    record |= {key: value for key, value in loaded.identity().items() if key != IDENTITY}
    record |= {"blocks": depth, "repaired_blocks": [], "metric": "given", "influence": {}}
    removed = list(plan.blocks or ())
    if not removed:
        scores = _influence(loaded, source, plan, run)
        removed = least_influential(plan.metric, scores, count, plan.keep)
        record |= {"metric": plan.metric, "influence": {plan.metric: scores.tolist()}}
    Removal(loaded.model, removed).apply(edits)
    notice("an encoder gets no verdict, so measure it on your own task before you use it")
    return Pruned(loaded, removed, {**record, "removed": removed})
