"""The dynamic loader, the system's libraries, and what distributions require of one another."""

from envdoctor.sdk.manifest import Library, Pack

PACK = Pack(
    "loader",
    __name__,
    # https://packages.debian.org/bookworm/
    libraries=(
        Library("OpenGL", r"GL\.", system_package="libgl1"),
        Library("EGL", r"EGL\.", system_package="libegl1"),
        Library("GLib", r"g(lib|thread)-2", system_package="libglib2.0-0"),
        Library("XCB", r"xcb\.", system_package="libxcb1"),
        Library("libSM", r"SM\.", system_package="libsm6"),
        Library("libXext", r"Xext\.", system_package="libxext6"),
        Library("libXrender", r"Xrender\.", system_package="libxrender1"),
        Library("OpenMP", r"gomp", system_package="libgomp1"),
        Library("libnuma", r"numa", system_package="libnuma1"),
        Library("OpenBLAS", r"openblas", system_package="libopenblas0"),
        Library("MPI", r"mpi", system_package="libopenmpi-dev"),
        Library("SoX", r"sox", system_package="libsox-dev"),
        Library("libsndfile", r"sndfile", system_package="libsndfile1"),
        Library("PortAudio", r"portaudio", system_package="libportaudio2"),
        Library("libmagic", r"magic", system_package="libmagic1"),
        Library("ZBar", r"zbar", system_package="libzbar0"),
        Library("cairo", r"cairo", system_package="libcairo2"),
        Library("FFmpeg", r"av(util|codec|format|device|filter)", system_package="ffmpeg"),
        Library("libcrypt", r"crypt\.", system_package="libcrypt1 (libxcrypt-compat on Amazon Linux and Fedora)"),
        Library("libpython", r"python", system_package="the shared library of this Python (libpython3.X)"),
    ),
    variables=r"(DY)?LD_LIBRARY_PATH | LD_PRELOAD | GLIBC_TUNABLES",
)
