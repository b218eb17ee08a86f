"""Small matrices."""

import torch
from torch import linalg
from torch.export import Dim

from recording.programs import Failing, Program

SINGULAR = torch.tensor([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


def _positive(*shape: int) -> torch.Tensor:
    x = torch.randn(*shape)
    return x @ x.mT + torch.eye(shape[-1])


def _shuffled(count: int, size: int) -> torch.Tensor:
    """Well conditioned, but only with pivoting."""
    return _positive(count, size, size)[:, torch.randperm(size)].roll(1, 1)


def solutions() -> Program:
    def model(a: torch.Tensor, b: torch.Tensor) -> object:
        solved = linalg.solve(a, b), linalg.solve(a, b[..., 0]), linalg.solve(a, b.mT, left=False)
        inverses = a.inverse(), linalg.inv(a), *linalg.inv_ex(a), linalg.matrix_power(a, -2)
        return *solved, *linalg.solve_ex(a[0], b), *inverses

    calls = [(_shuffled(count, 4), torch.randn(count, 4, 2)) for count in (3, 2)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("batch", max=3)}] * 2, core=True)


def tensors() -> Program:
    def model(a: torch.Tensor, b: torch.Tensor) -> object:
        return linalg.tensorinv(a.view(2, 3, 6)), linalg.tensorsolve(a.view(2, 3, 3, 2), b)

    return Program(model, [(_shuffled(1, 6), torch.randn(2, 3))])


def determinants() -> Program:
    def model(a: torch.Tensor) -> object:
        return (
            a.det(),
            linalg.det(a),
            *a.slogdet(),
            *linalg.slogdet(a),
            a.logdet(),
            linalg.inv_ex(a)[1],
        )

    return Program(
        model, [(torch.cat([_shuffled(3, 3), -_shuffled(2, 3), SINGULAR[None]]),)], core=True
    )


def lu() -> Program:
    def model(a: torch.Tensor, b: torch.Tensor) -> object:
        factors = linalg.lu_factor(a)
        ways = [
            linalg.lu_solve(*factors, b, left=x, adjoint=y)
            for x in (True, False)
            for y in (True, False)
        ]
        oblong = *linalg.lu(a[:, :2]), *linalg.lu_factor_ex(a[..., :2]), *torch._lu_with_info(a)
        return *ways, torch.lu_solve(b, *factors), *torch.lu_unpack(*factors), *oblong

    return Program(model, [(_shuffled(2, 4), torch.randn(4, 4))])


def triangles() -> Program:
    def model(a: torch.Tensor, b: torch.Tensor) -> object:
        lower, upper = linalg.cholesky(a), linalg.cholesky(a, upper=True)
        solved = [
            linalg.solve_triangular(a, b, upper=x, left=y, unitriangular=x != y)
            for x in (True, False)
            for y in (True, False)
        ]
        solved += [torch.cholesky_solve(b, lower), torch.cholesky_inverse(upper, True)]
        return (
            lower,
            upper,
            linalg.cholesky_ex(a - 9 * a[:, 1:2, 1:2].diag_embed().sum(1))[1],
            *solved,
            *torch.triangular_solve(b, a, transpose=True),
        )

    return Program(model, [(_positive(2, 3, 3), torch.randn(3, 3))])


def qr() -> Program:
    def model(a: torch.Tensor) -> object:
        packed = torch.geqrf(a)
        products = [
            torch.ormqr(*packed, a if left else a.mT, left, t)
            for left in (True, False)
            for t in (True, False)
        ]
        modes = *linalg.qr(a), *linalg.qr(a.mT), *linalg.qr(a, "complete"), linalg.qr(a, "r")[1]
        return *packed, linalg.householder_product(*packed), *products, *modes

    return Program(model, [(torch.cat([torch.randn(2, 4, 3), torch.eye(4, 3)[None]]),)])


def a_singular_matrix_fails_the_call() -> Program:
    calls = [(_positive(3, 3),), Failing((SINGULAR,), "a matrix is singular")]
    return Program(lambda a: linalg.inv(a), calls)


def an_indefinite_matrix_fails_the_call() -> Program:
    calls = [(_positive(3, 3),), Failing((-torch.eye(3),), "not positive definite")]
    return Program(lambda a: linalg.cholesky(a), calls)


def a_separate_check_fails_the_call() -> Program:
    def model(a: torch.Tensor) -> torch.Tensor:
        inverse, info = linalg.inv_ex(a)
        torch.ops.aten._linalg_check_errors(info, "linalg.inv", is_matrix=True)
        return inverse

    calls = [(_positive(3, 3),), Failing((SINGULAR,), "linalg.inv cannot factorise")]
    return Program(model, calls, core=True)


def a_large_matrix() -> Program:
    return Program(
        lambda a: (a[:, None] + torch.eye(65)).det(), [(torch.zeros(65),)], refused="at most 64"
    )


def singular_values() -> Program:
    return Program(lambda a: linalg.svdvals(a), [(torch.eye(2),)], refused="no singular values")
