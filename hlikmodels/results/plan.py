"""What a planned study can be expected to show."""

from dataclasses import dataclass

from hlikmodels.reporting.document import Block, Facts, Note, Printable, Summary
from hlikmodels.reporting.formatting import count, number
from hlikmodels.saving.saveable import Saveable


@dataclass(frozen=True, repr=False)
class CoxPlan(Printable, Saveable, saved_as="plan"):
    """The outlook of a study that will be analysed by a Cox model.

    Attributes
    ----------
    n : int
        Subjects enrolled.
    event_probability : float
        The chance that a subject's event is seen before the study closes.
    expected_events, events_per_variable : float
        In all, and for each coefficient of the model.
    power : float
        By Schoenfeld's formula, at the expected number of events.
    target_power : float
        The power that the next three attributes aim at: the one asked for, or 0.8.
    required_events, required_n : int
        What that power takes.
    detectable_hazard_ratio : float
        The hazard ratio, on the side of the assumed one, for which `n` subjects have that power.
        With a margin, it is the true ratio at which they have it.
    assumptions : tuple of (str, str)
        The inputs, as the summary prints them.
    """

    n: int
    event_probability: float
    expected_events: float
    events_per_variable: float
    power: float
    target_power: float
    required_events: int
    required_n: int
    detectable_hazard_ratio: float
    assumptions: tuple[tuple[str, str], ...]

    def summary(self) -> Summary:
        """Return the assumptions, the outlook and any warnings, as text, HTML or LaTeX."""
        detectable = number(self.detectable_hazard_ratio, 3)
        outlook = [
            ("Subjects", f"{self.n:,}"),
            ("Expected events", f"{self.expected_events:,.1f} ({self.event_probability:.1%})"),
            ("Events per variable", f"{self.events_per_variable:,.1f}"),
            ("Power", f"{self.power:.1%}" if self.power < 0.9995 else "above 99.9%"),
        ]
        needs = [
            ("Events", f"{self.required_events:,}"),
            ("Subjects", f"{self.required_n:,}"),
            (f"Or, with {count(self.n, 'subject')}", f"hazard ratio {detectable}"),
        ]
        blocks: list[Block] = [
            Facts(self.assumptions, "Assumptions"),
            Facts(outlook, "Outlook"),
            Facts(needs, f"Needed for {100 * self.target_power:g}% power"),
            Note("Power is by Schoenfeld's formula, which assumes proportional hazards."),
        ]
        if self.events_per_variable < 10:
            danger = "Below 10, estimates can be biased and intervals too short."
            if self.events_per_variable < 5:
                danger = "Below 5, estimates are often badly biased or infinite."
            advice = "Enrol more subjects, follow them for longer or fit fewer coefficients."
            expected = f"Expect {self.events_per_variable:.1f} events per variable."
            blocks.append(Note(f"{expected} {danger} {advice}", warning=True))
        return Summary("Plan for a Cox analysis", blocks)
