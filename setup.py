import re
from pathlib import Path

import setuptools

ROOT = Path(__file__).parent

setuptools.setup(
    name="offline_rep",
    version=re.findall('__version__ = "(.+)"', (ROOT / "offline_rep/__init__.py").read_text())[0],
    description="A benchmark for representation learning in offline reinforcement learning",
    long_description=(ROOT / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    packages=[
        *setuptools.find_packages(include=["offline_rep*"]),
        "offline_rep.configs",
        "offline_rep.configs.grids",
        "offline_rep.configs.online",
    ],
    package_dir={"offline_rep.configs": "configs"},
    package_data={
        "": ["*.gin"],
        "offline_rep": [
            "py.typed",
            "*.pyi",
            "reporting/templates/*",
            "data/traces/built_in/*.trace",
        ],
    },
    python_requires="==3.14.*",  # TensorFlow has no build for 3.15.
    install_requires=[
        "absl-py>=2.5",
        "dm-tree>=0.1.10",
        "envpool==1.2.5",  # Later releases render other pixels, so traces would not replay.
        "filelock>=4.8",
        "gin-config==0.5.0",  # Isolating a run's bindings needs gin's private module state.
        "gymnasium>=1.4",
        "h5py>=3.15",
        "jinja2>=3.1",
        "keras>=3.16,<4",  # Checkpoint keys follow Keras 3's order of a model's weights.
        "lazy-loader>=0.6",
        "matplotlib>=3.11",
        "more-itertools>=11",
        "natsort>=8.4",
        "numpy>=2.5,<2.6",  # TensorFlow 2.22 fails to import under NumPy 2.6.
        "pandas>=2.3,<3",  # rliable needs arch 7, which fails to import under pandas 3.
        "pillow>=13",
        "pooch>=1.9",
        "pyarrow>=27",
        "PyQt5-Qt5>=5.15",  # Procgen's Qt libraries.
        "requests>=2.34",
        "rich>=15",
        "rliable>=1.2",
        "scikit-learn>=1.10",
        "scipy>=1.18",
        "submitit>=1.5",
        "tensorboard>=2.22",  # For tf.summary.
        "tensorflow>=2.22.1,<2.23",  # The NumPy bound and one private import are specific to it.
        "tensorflow-datasets>=4.9.10",
        "tqdm>=4.70",
        "uv>=0.14",  # Creates Reverb's Python 3.11 environment.
        "zstandard>=0.26",
    ],
    extras_require={
        "docs": [
            "latex2mathml>=3.81",
            "mkdocs>=1.6,<2",  # Material for MkDocs does not run on MkDocs 2.
            "mkdocs-material>=9.8",
            "mkdocstrings[python]>=1.0",
            "ruff",  # mkdocstrings formats signatures with it.
        ],
        "gpu": ["tensorflow[and-cuda]"],
        # The imports of TF-Agents, which is installed with --no-deps since its pins exclude 3.14.
        "tf-agents": [
            "gym==0.23.0",  # The last release that TF-Agents supports.
            "setuptools",  # Provides distutils.
            "tensorflow-probability>=0.25",
            "tf-keras>=2.22",
        ],
        "test": [
            "hypothesis",
            "import-linter",
            "minari",
            "portpicker",
            "psutil",
            "pytest",
            "pytest-xdist",
        ],
    },
    entry_points={"console_scripts": ["offline-rep = offline_rep.cli.main:main"]},
)
