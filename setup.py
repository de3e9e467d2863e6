import sys

from setuptools import Extension, setup

if not (3, 8) <= sys.version_info[:2] <= (3, 12):
    sys.exit(
        "mxhist needs Python 3.8 to 3.12, and this is {}.{}. MXNet needs NumPy 1.x, "
        "which does not support Python 3.13 or later.".format(*sys.version_info[:2])
    )

setup(
    ext_modules=[
        Extension(
            "mxhist.histogram._kernel",
            ["mxhist/histogram/_kernel.c"],
            # -fopenmp-simd only honours the `omp simd` pragmas: no threads, no runtime library.
            extra_compile_args=["-O3", "-fopenmp-simd", "-fno-trapping-math", "-ffp-contract=off"],
            optional=True,
        )
    ]
)
