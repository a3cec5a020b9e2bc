"""The sections of the config file, one topic a file. `root.py` lists them. Tools are in `config/tool.py`."""

from .access import Budget, CallerSettings, IssuerSettings, RateLimit
from .backend import BackendSettings, BreakerSettings
from .egress import DnsSettings, ProxySettings, TlsSettings
from .events import DEFAULT_STREAM, BrokerSettings, DeliverySettings, EventSettings, SubscriptionSettings
from .jobs import EmailSettings, JobSettings
from .root import DEFAULT_CONFIG, Settings
from .search import EmbeddingSettings, SearchSettings
from .section import Count, Positive, Section, Text
from .server import A2aSettings, Limits, ServerSettings
from .state import LedgerSettings, ResultSettings, SessionSettings, StoreSettings
from .telemetry import LogSettings, RecordSettings, TraceSettings
from .vault import HashicorpSettings, KmsSettings, MasterKeySettings

__all__ = [
    "DEFAULT_CONFIG",
    "DEFAULT_STREAM",
    "A2aSettings",
    "BackendSettings",
    "BreakerSettings",
    "BrokerSettings",
    "Budget",
    "CallerSettings",
    "Count",
    "DeliverySettings",
    "DnsSettings",
    "EmailSettings",
    "EmbeddingSettings",
    "EventSettings",
    "HashicorpSettings",
    "IssuerSettings",
    "JobSettings",
    "KmsSettings",
    "LedgerSettings",
    "Limits",
    "LogSettings",
    "MasterKeySettings",
    "Positive",
    "ProxySettings",
    "RateLimit",
    "RecordSettings",
    "ResultSettings",
    "SearchSettings",
    "Section",
    "ServerSettings",
    "SessionSettings",
    "Settings",
    "StoreSettings",
    "SubscriptionSettings",
    "Text",
    "TlsSettings",
    "TraceSettings",
]
