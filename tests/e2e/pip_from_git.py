"""`make test-pip`: pip builds and installs the repository's last commit from a git URL."""

from support import REPO
from test_package import check_wheel_works, pip_install


def test_pip_builds_the_wheel_from_a_git_url(lab):
    check_wheel_works(lab, pip_install(lab, f"git+{REPO.as_uri()}"))
