import glob
import os
import site
import subprocess
import sys
import sysconfig

from setuptools import Extension, setup

if not (3, 8) <= sys.version_info[:2] <= (3, 12):
    sys.exit(
        "mxhist needs Python 3.8 to 3.12, and this is {}.{}. MXNet needs NumPy 1.x, "
        "which does not support Python 3.13 or later.".format(*sys.version_info[:2])
    )

REQUIREMENTS = [
    # MXNet uses numpy.bool, which NumPy 1.24 removed. Python 3.12 has no older NumPy, but a shim.
    "numpy>=1.23,<1.24; python_version < '3.12'",
    "numpy>=1.26,<2; python_version >= '3.12'",
    # MXNet imports distutils, which only setuptools supplies on Python 3.12.
    "setuptools; python_version >= '3.12'",
    "google-crc32c>=1.5",
    "pillow",
    "plotly>=5",
    "tensorboard",
    "tensorboardX>=2.6.2",
    "tqdm",
    # The last TensorBoard for Python 3.8 imports six without declaring it, and predates protobuf 5.
    "six; python_version < '3.9'",
    "protobuf<5; python_version < '3.9'",
]


def has_mxnet():
    """Look in the environment that is installed into, which build isolation hides from imports."""
    folders = [sysconfig.get_paths()[name] for name in ("purelib", "platlib")]
    folders += [
        *site.getsitepackages(),
        *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE),
    ]
    folders += os.environ.get("PYTHONPATH", "").split(os.pathsep)
    patterns = ("mxnet/__init__.py", "mxnet-*-info", "mxnet_cu*-info", "mxnet.egg-link")
    return any(glob.glob(os.path.join(glob.escape(f), p)) for f in folders if f for p in patterns)


def is_for_this_environment():
    """pip tells a build nothing of its purpose, but its command line shows on Linux and macOS."""
    try:
        with open(f"/proc/{os.getppid()}/cmdline") as file:
            words = file.read().split("\0")
    except OSError:
        try:
            words = subprocess.check_output(
                ["ps", "-o", "args=", "-p", str(os.getppid())], text=True
            ).split()
        except (OSError, subprocess.CalledProcessError):
            return True
    return not {"wheel", "build", "pyproject-build"} & set(map(os.path.basename, words[:4]))


# All builds of MXNet share one folder, so asking for the CPU build would destroy a GPU build. A
# wheel that is made to be passed on always asks for it.
if not (has_mxnet() and is_for_this_environment()):
    REQUIREMENTS.insert(0, "mxnet>=1.6,<2")

setup(
    install_requires=REQUIREMENTS,
    ext_modules=[
        Extension(
            "mxhist.histogram._kernel",
            ["mxhist/histogram/_kernel.c"],
            depends=["mxhist/histogram/_loops.h"],
            # -fopenmp-simd only honours the `omp simd` pragmas, and needs no runtime library.
            extra_compile_args=["-O3", "-fopenmp-simd", "-fno-trapping-math", "-ffp-contract=off"],
            extra_link_args=["-pthread"],
            optional=True,
        )
    ],
)
