//! The attributes and classes that Kaniward reads or writes. The client has Kanidm's name for each, and drops any other.

/// An attribute of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Attribute {
    // Any entry.
    Uuid,
    Name,
    /// On a kind that has it in `creatable`, a new entry gets the mark of its resource here.
    Description,
    DisplayName,
    Mail,
    ManagedBy,
    Member,
    MemberOf,
    GidNumber,
    /// Kanidm's digest of a logo.
    Image,

    // Accounts. Of a credential, an entry shows only that there is one.
    LegalName,
    ValidFrom,
    Expire,
    LoginShell,
    PrimaryCredential,
    UnixPassword,
    Passkeys,
    AttestedPasskeys,
    /// Each as its tag, a colon, a space and the key.
    SshKeys,
    /// A service account's logins. They are only ever ended, and never read.
    LoginSessions,
    /// When the lock that failed logins have caused ends.
    SoftLockExpire,
    /// The ids of a service account's API tokens.
    ApiTokenIds,

    // Account policies.
    AuthSessionExpiry,
    PrivilegeExpiry,
    CredentialTypeMinimum,
    PasswordMinimumLength,
    LimitSearchMaxResults,
    LimitSearchMaxFilterTest,
    AllowPrimaryCredFallback,
    AttestationCaList,

    // OAuth2 clients. The values of the three maps are for showing; `Entry::mappings` has them parsed.
    LandingUrl,
    RedirectUrl,
    StrictRedirectUrl,
    PreferShortUsername,
    AllowLocalhostRedirect,
    DisablePkce,
    LegacyCrypto,
    ConsentPrompt,
    RefreshTokenExpiry,
    ScopeMap,
    SupScopeMap,
    ClaimMap,

    // The domain's own entry.
    DomainUuid,
    DomainName,
    DomainDisplayName,
    LdapBaseDn,
    AllowPosixBind,
    AllowAccountRecovery,
    PasswordBadlist,

    // A mail in the queue.
    MailDestination,
    SendAfter,
}

/// A class of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Class {
    Object,
    Account,
    Person,
    ServiceAccount,
    PosixAccount,
    Group,
    PosixGroup,
    AccountPolicy,
    OAuth2Client,
    /// An OAuth2 client that has a secret.
    ConfidentialClient,
    /// An OAuth2 client that has none.
    PublicClient,
    /// A mail in the queue.
    Message,
}

impl Class {
    /// The classes of the entries that a resource can stand for or refer to, in the order of the kinds.
    pub const IDENTITIES: [Self; 4] = [Self::Person, Self::Group, Self::OAuth2Client, Self::ServiceAccount];
}
