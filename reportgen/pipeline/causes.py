"""Says why a collector could not read a file, where the file is an archive or a Git LFS pointer."""

from msgspec.structs import replace

from reportgen.collector import Job
from reportgen.core.text import code, one_line
from reportgen.core.wrappers import wrapper_problem
from reportgen.model import Finding
from reportgen.pipeline.worker import Failure, SectionResult


def with_causes(result: SectionResult | Failure, job: Job) -> SectionResult | Failure:
    if isinstance(result, SectionResult) and not any(map(_is_about_unreadable_file, result.found.findings)):
        return result
    causes = {job.name(path): problem for path in job.files if (problem := wrapper_problem(path))}
    if isinstance(result, SectionResult):
        findings = tuple(_with_cause(finding, causes) for finding in result.found.findings)
        return replace(result, found=replace(result.found, findings=findings))
    if not causes:
        return result
    name, problem = next(iter(causes.items()))
    cause = f"{one_line(name)}: {problem}"
    # With a sound file among them, the section may have failed for another reason.
    return Failure(cause if len(causes) == len(job.files) else f"{result.reason}\n{cause}")


def _is_about_unreadable_file(finding: Finding) -> bool:
    return finding.code.endswith(".unreadable")


def _with_cause(finding: Finding, causes: dict[str, str]) -> Finding:
    name = next((each for each in (finding.subject, *finding.about) if each in causes), None)
    if name and _is_about_unreadable_file(finding):
        return replace(finding, message=f"{code(name, 200)}: {causes[name]}.")
    return finding
