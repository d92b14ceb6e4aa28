"""The vulnerability analysis's span, under each variant of this environment."""

import pytest
from conftest import IS_CREWAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from provider import completion
from triage.scenarios import HOSTILE
from triage.worker import VARIANTS, load


@pytest.mark.parametrize("variant", [it for it in VARIANTS if ("crewai" in it) == IS_CREWAI])
def test_the_span_holds_only_its_allowed_attributes(variant, provider, monkeypatch):
    spans, traces = InMemorySpanExporter(), TracerProvider()
    traces.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: traces)
    analyse, (framework, workflow) = load(variant), variant.split("_")
    provider.script = [completion("CANARY-7391")] * 2 + [(400, {"error": {"message": "CANARY-7391"}}, {})]
    analyse(HOSTILE[5].case, provider.url, "key")
    with pytest.raises(Exception):  # noqa: B017, PT011
        analyse(HOSTILE[5].case, provider.url, "key")

    ended, failed = (span for span in spans.get_finished_spans() if span.name == "analysis")
    assert dict(ended.attributes) == {
        "framework": framework,
        "workflow": workflow,
        "source": "oracle_fallback",
        "validation_passed": False,
        "attempts": 2,
        "model_calls": 2,
        "needs_review": True,
    }
    assert set(failed.attributes) == {"framework", "workflow"}
    assert all(not span.events and not span.status.description for span in (ended, failed))
