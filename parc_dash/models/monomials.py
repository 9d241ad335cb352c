"""All products of a few inputs up to a degree, and the derivatives of their weighted sums."""

from functools import lru_cache, reduce
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from parc_dash.arrays import Array, Matrix


class Monomials:
    """The products of x₁ … xₙ and p up to a total degree, with p up to a degree of its own.

    Their input is (x, p, 1), and a product of lower degree is filled up with the 1. With two
    `parameters` it is (x, p, q, 1), and the degrees in p and q are counted together.
    """

    def __init__(
        self, inputs: int, degree: int, parameter_degree: int, parameters: int = 1
    ) -> None:
        one = inputs + parameters
        terms = [
            (*factors, *settings, *[one] * (degree - power - len(factors)))
            for power in range(min(degree, parameter_degree) + 1)
            for settings in combinations_with_replacement(range(inputs, one), power)
            for count in range(degree - power + 1)
            for factors in combinations_with_replacement(range(inputs), count)
        ]
        self._shape, self.parameter_count = (inputs, degree, parameter_degree), parameters
        self._input_count, self._factors = inputs, np.array(terms).T.copy()
        in_state = (self._factors < inputs).sum(0)
        self.degrees = np.stack([in_state, (self._factors < one).sum(0) - in_state], 1)
        """Each product's degree in x and in p."""
        self._terms = [tuple(f for f in term if f < one) for term in terms]
        index = {term: row for row, term in enumerate(terms)}
        self._derivative_indices = np.array([
            (row, factor, index[(*term[:place], *term[place + 1 :], one)])
            for row, term in enumerate(terms)
            for place, factor in enumerate(term)
            if factor < inputs
        ]).T  # fmt: skip
        """For each factor x of each term: the term, the factor, and the term without it."""

    def __len__(self) -> int:
        return int(self._factors.shape[1])

    def __call__(self, inputs: Array) -> Array:
        """Return the products along the first axis, for inputs along the first axis."""
        products: Array = np.multiply.reduce(inputs.take(self._factors, axis=0))
        return products

    def embed_weights(self, other: Monomials, weights: Matrix) -> Matrix:
        """Return the weights that give the same sums as `weights` do with fewer products."""
        result = np.zeros((len(weights), len(self)))
        result[:, [self._terms.index(each) for each in other._terms]] = weights
        return result

    def restrict_to_line(self, weights: Matrix, mixing: Matrix) -> tuple[Monomials, Matrix]:
        """Substitute (p, q, 1) = mixing·(p′, 1). Return the products with p′, and their weights."""
        inputs, single = self._input_count, get_monomials(*self._shape)
        index = {term: row for row, term in enumerate(single._terms)}
        change = np.zeros((len(self), len(single)))
        for row, term in zip(change, self._terms, strict=True):
            own = tuple(each for each in term if each < inputs)
            lines = (mixing[each - inputs, ::-1] for each in term[len(own) :])
            for power, factor in enumerate(reduce(np.convolve, lines, np.ones(1))):
                row[index[own + (inputs,) * power]] = factor
        return single, weights @ change

    def differentiate(self, weights: Matrix) -> Array:
        """Return the weights of ∂/∂x of weighted sums: (sums, x, products)."""
        term, factor, lowered = self._derivative_indices
        result = np.zeros((self._input_count, len(self), len(weights)))
        np.add.at(result, (factor, lowered), weights.T[term])
        return np.ascontiguousarray(result.transpose(2, 0, 1))


def count_monomials(inputs: int, degree: int, parameter_degree: int, parameters: int = 1) -> int:
    """Return how many products there are, without making them."""
    powers = range(min(degree, parameter_degree) + 1)
    return sum(
        comb(inputs + degree - power, inputs) * comb(power + parameters - 1, power)
        for power in powers
    )


get_monomials = lru_cache(maxsize=8)(Monomials)
