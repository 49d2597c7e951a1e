"""The workloads that ship with abtest. A new suite is one file, and a line here."""

from abtest.workloads.suites import coding_agent, echo, grounding, syntax

SUITES = {
    "coding-agent": coding_agent.cases,
    "grounding": grounding.cases,
    "syntax": syntax.cases,
    "echo": echo.cases,
}
