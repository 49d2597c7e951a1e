"""Where cases come from."""

from abtest.spec.section import Section


class Workload(Section):
    requests: str
    """A file of OpenAI requests, relative to the experiment file."""
