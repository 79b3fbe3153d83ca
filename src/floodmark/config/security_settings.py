"""The definitions of the settings for TLS, SASL and ACLs."""

from floodmark.config.setting import Boolean, Choice, Integer, ListOf, Setting, Text

PLAIN = "PLAIN"
SCRAM_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
MECHANISMS = (PLAIN, *SCRAM_MECHANISMS)
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
JAAS_FILE = "java.security.auth.login.config"

# Ignoring these would leave a secure listener weaker than its owner believes.
UNSUPPORTED = (
    *("ssl.cipher.suites", "ssl.engine.factory.class", "ssl.keystore.key"),
    *("ssl.keystore.certificate.chain", "ssl.truststore.certificates"),
    "sasl.server.callback.handler.class",
    *("principal.builder.class", "connections.max.reauth.ms", "security.providers"),
)
# The same for a listener with TLS. Kafka gets these as system properties.
JVM_TLS_RESTRICTIONS = (
    *("jdk.tls.server.protocols", "jdk.tls.server.cipherSuites", "jdk.tls.namedGroups"),
    *("jdk.tls.disabledAlgorithms", "jdk.certpath.disabledAlgorithms", "java.security.properties"),
    *("com.sun.net.ssl.checkRevocation", "com.sun.security.enableCRLDP"),
)
# The same for a connection to ZooKeeper over TLS.
ZOOKEEPER_TLS_RESTRICTIONS = (
    *("zookeeper.ssl.cipher.suites", "zookeeper.ssl.crl.enable", "zookeeper.ssl.ocsp.enable"),
)

_PATH, _WORD, _ANY = Text("a path"), Text("a name"), Text("any text", r"(?s).*")

# A class of the same name in another package has rules of its own.
_AUTHORIZERS = (
    r"|(org\.apache\.kafka\.metadata\.authorizer\.)?StandardAuthorizer"
    r"|(kafka\.security\.authorizer\.)?AclAuthorizer|(kafka\.security\.auth\.)?SimpleAclAuthorizer"
)

# Each of these may also be given for one listener, behind `listener.name.NAME.`.
BY_LISTENER = (
    Setting("ssl.keystore.location", _PATH, None, "A PEM file: the key, and its certificates."),
    Setting("ssl.keystore.type", _WORD, "PEM", "Must be PEM."),
    Setting("ssl.key.password", _ANY, None, "Of the key, if it is encrypted.", secret=True),
    Setting(
        "ssl.truststore.location",
        _PATH,
        None,
        "A PEM file of the authorities to trust. Without it, this machine's vouch for brokers.",
    ),
    Setting("ssl.truststore.type", _WORD, "PEM", "Must be PEM."),
    Setting(
        "ssl.client.auth",
        Choice("none", "requested", "required"),
        "none",
        "Whether clients show a certificate. A SASL_SSL listener takes it only under its own name.",
    ),
    Setting(
        "ssl.endpoint.identification.algorithm",
        _WORD,
        "https",
        "Empty, a broker's certificate need not name its host.",
    ),
    Setting("ssl.enabled.protocols", ListOf(_WORD), "TLSv1.2,TLSv1.3", "One of these, or both."),
    Setting(
        "ssl.principal.mapping.rules",
        Text("RULE:pattern/replacement/[LU] or DEFAULT, with commas between several"),
        "DEFAULT",
        "How a certificate's subject becomes a user's name.",
    ),
    Setting(
        "sasl.enabled.mechanisms",
        ListOf(_WORD),
        ",".join(SCRAM_MECHANISMS),
        f"Any of {', '.join(MECHANISMS)}.",
    ),
    Setting(
        "sasl.jaas.config",
        _ANY,
        None,
        'The broker\'s own `username="…" password="…"`, and for PLAIN any `user_NAME="…"`. Also '
        "behind `listener.name.NAME.MECHANISM.`.",
        secret=True,
    ),
)

SECURITY_SETTINGS = (
    *BY_LISTENER,
    Setting(
        JAAS_FILE,
        _PATH,
        None,
        "A JAAS file with a `KafkaServer` section. Also as a `-D` option in `KAFKA_OPTS`.",
    ),
    Setting(
        "security.inter.broker.protocol",
        Choice(*PROTOCOLS),
        None,
        "Brokers use the listener of this name, unless inter.broker.listener.name is given.",
    ),
    Setting(
        "sasl.mechanism.inter.broker.protocol",
        _WORD,
        None,
        "How brokers log in to each other. The listener's first mechanism, unless given.",
    ),
    Setting(
        "connection.failed.authentication.delay.ms",
        Integer(0, 10_000),
        "100",
        "How long a wrong password waits for its answer.",
    ),
    Setting(
        "authorizer.class.name",
        Text("Kafka's StandardAuthorizer", _AUTHORIZERS),
        None,
        "Turns ACLs on.",
    ),
    Setting("super.users", Text("User:NAME;User:NAME"), None, "ACLs do not bind them."),
    Setting(
        "allow.everyone.if.no.acl.found",
        Boolean(),
        "false",
        "Leave a resource open to all until an ACL names it.",
    ),
    Setting(
        "floodmark.zookeeper.user",
        Text("a name without a colon", "[^:]*"),
        None,
        "A login of ZooKeeper's digest scheme.",
    ),
    Setting("floodmark.zookeeper.password", _ANY, None, "Its password.", secret=True),
    Setting(
        "zookeeper.set.acl",
        Boolean(),
        None,
        "Close the cluster's nodes to all but that login, or else to all but this certificate's "
        "subject. True with a login, unless given.",
    ),
    Setting("zookeeper.ssl.client.enable", Boolean(), "false", "Reach ZooKeeper over TLS."),
    Setting(
        "zookeeper.ssl.keystore.location", _PATH, None, "A PEM file with key and certificates."
    ),
    Setting("zookeeper.ssl.keystore.password", _ANY, None, "Of that key.", secret=True),
    Setting("zookeeper.ssl.truststore.location", _PATH, None, "A PEM file of authorities."),
    Setting(
        "zookeeper.ssl.endpoint.identification.algorithm",
        _WORD,
        "https",
        "Empty, ZooKeeper's certificate need not name its host.",
    ),
)
