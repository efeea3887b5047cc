"""How to reach a bucket, by AWS's settings.

Arrow and deltalake each find the credentials, but read only some of the rest, so both are told.
"""

import configparser
import os
import re
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs

from gdfm.data_contracts.support.errors import GdfmError

_ATTEMPTS = "10"
_DEFAULT_REGION = "us-east-1"


@dataclass(frozen=True)
class S3Settings:
    endpoint: str | None
    """The URL of a server other than Amazon's."""
    region: str
    retries: int

    def file_system(self) -> fs.FileSystem:
        # Arrow's "standard" strategy never refills its quota, so it gives up after 100 retries in
        # all. This one counts only the retries of each request, despite its argument's name.
        retrying = fs.AwsDefaultS3RetryStrategy(max_attempts=self.retries)
        return fs.S3FileSystem(
            endpoint_override=self.endpoint, region=self.region, retry_strategy=retrying
        )

    def delta_options(self) -> dict[str, str]:
        options = {"aws_region": self.region, "max_retries": str(self.retries)}
        if self.endpoint:
            options["aws_endpoint"] = self.endpoint
            options["aws_allow_http"] = str(self.endpoint.startswith("http://")).lower()
            # With an endpoint, deltalake would otherwise pass over the profile's credentials.
            options["AWS_FORCE_CREDENTIAL_LOAD"] = "true"
        return options


def settings_for(bucket: str) -> S3Settings:
    """Return the settings of the environment or else the profile, and on Amazon the true region."""
    profile = _read_profile()

    def setting(*variables: str, key: str) -> str | None:
        return next(filter(None, map(os.environ.get, variables)), profile.get(key)) or None

    attempts = setting("AWS_MAX_ATTEMPTS", key="max_attempts") or _ATTEMPTS
    if not re.fullmatch("[1-9][0-9]{0,2}", attempts):
        raise GdfmError(f"AWS_MAX_ATTEMPTS or max_attempts is from 1 to 999, not {attempts!r}.")
    if endpoint := setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", key="endpoint_url"):
        endpoint = endpoint.rstrip("/") if "://" in endpoint else f"https://{endpoint}"
        region = setting("AWS_REGION", "AWS_DEFAULT_REGION", key="region") or _DEFAULT_REGION
    else:
        region = fs.resolve_s3_region(bucket)
    return S3Settings(endpoint, region, int(attempts) - 1)


def _read_profile() -> dict[str, str]:
    """Return the current profile, with its S3 service's own settings above the general ones."""
    path = Path(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config").expanduser()
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read(path, encoding="utf-8-sig")
    except configparser.Error as error:  # its message quotes the line, which may hold a key
        raise GdfmError(
            f"{path} is no AWS config file. Mend it, or set AWS_CONFIG_FILE."
        ) from error
    sections = {title: dict(config[title]) for title in config.sections()}
    name = os.environ.get("AWS_PROFILE") or "default"
    profile = sections.get(f"profile {name}") or sections.get(name, {})
    nested = sections.get(f"services {profile.get('services')}", {}).get("s3", "")
    return profile | dict(re.findall(r"(\w+) *= *(\S+)", nested))
