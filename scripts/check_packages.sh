#!/bin/sh
# Builds the wheel and the .deb, and runs each in a new Debian root that has no -dev package. It needs root and
# debootstrap, and takes several minutes.
#
# usage: scripts/check_packages.sh [DEBIAN_MIRROR]
set -eu
cd "$(dirname "$0")/.."
root=build/root

rm -rf dist "$root"
make wheel deb
# shellcheck disable=SC1091
debootstrap --variant=minbase --include=python3-venv "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root" "$@" >/dev/null
build/wheel/bin/pip download --quiet --dest "$root/packages" dist/*.whl
cp dist/*.deb "$root/packages"

unshare --fork --pid --mount-proc="$root/proc" chroot "$root" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin sh -eux <<'END'
job() {
    "$1" demo -o "$2" --quiet
    "$1" train "$2/simulated_training.npy" -o model.safetensors
    "$1" project model.safetensors "$2/simulated_test.npy" -o mine.npy
    "$1" eval triplets "$2/simulated_choices.csv" "$2/simulated_test.npy" mine.npy
}
python3 -m venv /venv
/venv/bin/pip install --quiet --no-index --find-links /packages kindred-vision
job /venv/bin/kindred wheel
/venv/bin/python -c '
import kindred, threadpoolctl
assert "openmp" in [pool.get("threading_layer") for pool in threadpoolctl.threadpool_info()]
features = kindred.load("wheel/simulated_test.npy")
mine = kindred.Learner().fit("wheel/simulated_training.npy").transform(features)
print(kindred.eval.triplets("wheel/simulated_choices.csv", features, mine), kindred.demo("python"))'

apt-get update -qq
apt-get install -y -qq --no-install-recommends /packages/*.deb </dev/null >/dev/null
job kindred deb
test -z "$(dpkg-query --show --showformat '${Package}\n' | grep -- '-dev$')"
END
echo "The wheel and the .deb both work."
