"""The support, split into its intervals (bands), each with its density."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from .._utils.arrays import Array
from .._utils.progress import make_progress_bar
from ..resolvent.equation import COUNT_TOL, EquationState, ResolventEquation
from ..solver.errors import ConvergenceError
from .branch import Branch
from .density import Density
from .edges import LOWER_BRACKET_RATIO, find_edge, find_lower_edge, find_upper_edge
from .tabulation import DENSITY_RTOL, TransformSample, tabulate_density

MASS_RTOL = 30 * DENSITY_RTOL  # between a density's integral and its band's eigenvalue count
MAX_SPIKE_COUNT = 10  # in one band, or at each end of a covariance's spectrum
MAX_SPIKE_FRACTION = 0.05  # of the rank, for a band of spikes or for a low-rank term
MAX_BRANCH_COUNT = 100_000  # including those that split; a band can hold a fraction of a sample


@dataclass(frozen=True, eq=False)
class Band:
    """One interval of the support. Its `density` integrates to `eigenvalue_count`."""

    branch: Branch
    density: Density
    eigenvalue_count: float

    @property
    def spike_count(self) -> int:
        """The number of eigenvalues if they are few enough to be reported as spikes, or else 0."""
        count, rank = round(self.eigenvalue_count), self.branch.equation.rank
        is_small = count <= min(MAX_SPIKE_COUNT, MAX_SPIKE_FRACTION * rank)
        is_single = count == 1 and rank >= MAX_SPIKE_COUNT
        is_integer = abs(self.eigenvalue_count - count) < COUNT_TOL
        return count if is_integer and (is_small or is_single) else 0

    def invert_transform(
        self,
        transform: Callable[[EquationState], complex],
        mass_scale: float,
        has_singular_edges: bool,
    ) -> Density:
        """The density, on this band, of the measure with the Stieltjes transform `transform`."""

        def evaluate(angles: Array) -> list[TransformSample]:
            states = map(self.branch.equation.refine_state, self.branch.solve(angles))
            return [(state.z * transform(state),) for state in states]

        interval = replace(self.density.interval, has_singular_edges=has_singular_edges)
        return tabulate_density(interval, evaluate, mass_scale)


class _GapFoundError(Exception):
    """Aborts the tabulation of a branch that contains a gap, at `state.z`."""

    def __init__(self, state: EquationState) -> None:
        self.state = state


def find_bands(equation: ResolventEquation) -> Iterator[Band]:
    """The bands in descending order. A gap is detected when a node of the tabulation lies in it."""
    if equation.rank == 0:
        return
    upper_edge = find_upper_edge(equation)
    pending = [Branch(equation, find_lower_edge(equation, upper_edge.z.real), upper_edge)]
    with make_progress_bar(None, " points", "Tracing the spectrum") as progress_bar:
        for _ in range(MAX_BRANCH_COUNT):
            if not pending:
                return
            branch = pending.pop()
            try:
                yield _tabulate_band(branch, progress_bar.update)
            except _GapFoundError as gap:
                pending += _split_branch(branch, gap.state)
    raise ConvergenceError(
        f"The support did not stop splitting after {MAX_BRANCH_COUNT:,} intervals; merge classes "
        "or weights that are close."
    )


def _split_branch(branch: Branch, gap_state: EquationState) -> list[Branch]:
    """The branches below and above a gap. Each keeps the nodes already solved in it."""
    equation, nodes, x = branch.equation, branch.nodes.values(), gap_state.z.real
    # The nearest points of the support bracket the gap's edges.
    points = [branch.interval.lower, branch.interval.upper, *(node.x for node in nodes)]
    lower_bound = max([LOWER_BRACKET_RATIO * x, *(point for point in points if point < x)])
    upper_bound = min(point for point in points if point > x)
    return [
        Branch(equation, branch.lower_edge, find_edge(equation, gap_state, lower_bound), nodes),
        Branch(equation, find_edge(equation, gap_state, upper_bound), branch.upper_edge, nodes),
    ]


def _tabulate_band(branch: Branch, update_progress: Callable[[], object]) -> Band:
    """Raise `_GapFoundError` if `branch` turns out to span several bands."""
    equation, interval = branch.equation, branch.interval
    if branch.lower_edge is None:
        lower_count = equation.p - equation.rank
    else:
        lower_count = equation.count_eigenvalues_below(branch.lower_edge)
    upper_count = equation.count_eigenvalues_below(branch.upper_edge)
    count = upper_count - lower_count

    def evaluate(angles: Array) -> Iterator[TransformSample]:
        for state in branch.solve(angles):
            update_progress()
            # Within rounding of an edge, δ can be real with that edge's count. That is no new gap.
            if state.is_in_gap:
                gap_count = equation.count_eigenvalues_below(state)
                if lower_count + COUNT_TOL < gap_count < upper_count - COUNT_TOL:
                    raise _GapFoundError(state)
            yield equation.compute_effective_dof(state.solution, state.delta_derivative)

    initial_samples = {
        theta: equation.compute_effective_dof(node.delta, node.delta_derivative)
        for theta, node in branch.nodes.items()
    }
    density = tabulate_density(interval, evaluate, count, initial_samples)
    if not abs(density.mass - count) <= MASS_RTOL * max(count, 1):
        raise ConvergenceError(
            f"The density on [{interval.lower:g}, {interval.upper:g}] integrates to "
            f"{density.mass:.7g} eigenvalues instead of {count:.7g}. If the covariances span more "
            "than ten decades, drop their smallest directions."
        )
    normalized = density.multiply_by(lambda _: count / density.mass)
    return Band(branch=branch, density=normalized, eigenvalue_count=count)
