"""What gdjax knows of JAX's primitives. One that is not listed here is assumed to do anything."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SMOOTH_ELEMENTWISE = names(
    "add add_any sub mul div neg pow integer_pow square sqrt rsqrt cbrt exp exp2 expm1 log log1p "
    "sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh logistic erf erfc erf_inv "
    "lgamma digamma real imag complex conj convert_element_type copy select_n and or not"
)
_KINKED_ELEMENTWISE = names("abs max min sign floor ceil round clamp rem lt le gt ge eq ne")
ELEMENTWISE = _SMOOTH_ELEMENTWISE | _KINKED_ELEMENTWISE

# These only move, repeat or add up their operands' entries.
REARRANGING = names(
    "broadcast_in_dim reshape squeeze slice transpose concatenate stack split unstack pad rev "
    "reduce_sum cumsum"
)
PRODUCTS = names("mul dot_general conv_general_dilated")
INDEXING = names("gather dynamic_slice")

CUSTOM_RULES = names("custom_jvp_call custom_vjp_call")
CALLS = CUSTOM_RULES | names("jit closed_call remat2 checkpoint")
CALLBACKS = names("pure_callback io_callback")

# With their rough operations for each entry of the last operand, over the matrix's size.
_ITERATIVE = names("eigh eig svd qr geqrf geqp3 householder_product schur hessenberg tridiagonal")
LAPACK = dict.fromkeys(names("cholesky lu triangular_solve"), 1) | dict.fromkeys(_ITERATIVE, 20)
_SELECTING = names("reduce_max reduce_min reduce_and reduce_or argmax argmin sort is_finite")
_SELECTING |= {"stop_gradient"}
SMOOTH = _SMOOTH_ELEMENTWISE | REARRANGING | PRODUCTS | INDEXING | (CALLS - {"custom_vjp_call"})
SMOOTH |= names("iota scan scatter scatter-add dynamic_update_slice reduce_prod cumprod fft")
# JAX differentiates these twice, in either mode. For any other, gdjax tries first.
DIFFERENTIABLE = (SMOOTH - CUSTOM_RULES - {"scatter"}) | _KINKED_ELEMENTWISE | _SELECTING
