"""`Repair`: what turns a source's chains into the calibrated ones."""

from dataclasses import dataclass, replace

from seqppl.calibration._features import Evidence
from seqppl.calibration._stacking import Stacked
from seqppl.calibration._temperature import Temperature
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._mixture import ChainMixture


@dataclass(frozen=True, eq=False)
class Repair:
    """Nothing, a temperature, or a temperature and then a stacked regression."""

    name: str
    temperature: Temperature | None = None
    stacked: Stacked | None = None

    def chains(self, source: PackedChains) -> PackedChains:
        tempered = source if self.temperature is None else self.temperature.chains(source)
        if (stacked := self.stacked) is None:
            return tempered
        mixture = ChainMixture(tempered)
        probabilities = mixture.marginals() if stacked.looks_ahead else mixture.filtered()
        evidence = Evidence(ChainMixture(source).emission_scores(), probabilities)
        chains = stacked.chains(source.data, stacked.marginals(evidence, source.layout), evidence)
        return replace(chains, progress=source.progress)
