# shellcheck shell=bash
# What a bundle's programs need, wherever it has been unpacked. They find its libraries through their RPATH, and
# not through LD_LIBRARY_PATH, so that the host's own Python and PyTorch never see those.
bundle=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
[[ ${LOCKSTEP_BUNDLE:-} == "$bundle" ]] && return
export LOCKSTEP_BUNDLE=$bundle

# The bundle's Python is for hosts that have none.
export PATH=$bundle/bin:$PATH:$bundle/python/bin

# NVIDIA's libraries are the first of: the bundle's, the user's, those of PyTorch's wheels, and the toolkit's.
nvidia=$("${LOCKSTEP_PYTHON:-python3}" -c '
import glob, sys
print(*(folder for site in sys.path if site for folder in glob.glob(site + "/nvidia/*/lib")), sep=":")' || true)
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${nvidia:+$nvidia:}/usr/local/cuda/lib64:/usr/local/cuda/lib
[[ -d $bundle/lib/nvidia ]] && LD_LIBRARY_PATH=$bundle/lib/nvidia:$LD_LIBRARY_PATH

export OPAL_PREFIX=$bundle OPAL_SYSCONFDIR=$bundle/etc OPAL_PKGDATADIR=$bundle/share/openmpi
export OPAL_PKGLIBDIR=$bundle/lib/openmpi PMIX_PKGLIBDIR=$bundle/lib/pmix
export HWLOC_PLUGINS_PATH=$bundle/lib/hwloc # which has none: the host's are for its own hwloc
export PMIX_SYSCONFDIR=$bundle/etc PMIX_PKGDATADIR=$bundle/share/pmix
