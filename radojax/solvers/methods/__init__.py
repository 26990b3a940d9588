"""The methods, one file each, and the choice among them."""

from radojax.solvers.methods._choice import choose_method, require_room_for_hessian, suits_newton
from radojax.solvers.methods._interior_point import InteriorPoint
from radojax.solvers.methods._newton import Newton
from radojax.solvers.methods._primal_dual import Program
from radojax.solvers.methods._ridge_newton import RidgeNewton
from radojax.solvers.methods._ridge_svm import RidgeMachine
from radojax.solvers.methods._svm import AtZero, Softening
