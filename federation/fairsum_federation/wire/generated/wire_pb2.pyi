from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SiteMessage(_message.Message):
    __slots__ = ("hello", "nonce", "key_offer", "contribution", "refusal", "receipt", "co_signature", "dealing", "consent", "shares", "chunk")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    KEY_OFFER_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    CO_SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    DEALING_FIELD_NUMBER: _ClassVar[int]
    CONSENT_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    nonce: Nonce
    key_offer: KeyOffer
    contribution: Contribution
    refusal: Refusal
    receipt: Receipt
    co_signature: CoSignature
    dealing: Dealing
    consent: Consent
    shares: Shares
    chunk: Chunk
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., nonce: _Optional[_Union[Nonce, _Mapping]] = ..., key_offer: _Optional[_Union[KeyOffer, _Mapping]] = ..., contribution: _Optional[_Union[Contribution, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., co_signature: _Optional[_Union[CoSignature, _Mapping]] = ..., dealing: _Optional[_Union[Dealing, _Mapping]] = ..., consent: _Optional[_Union[Consent, _Mapping]] = ..., shares: _Optional[_Union[Shares, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ...) -> None: ...

class CoordinatorMessage(_message.Message):
    __slots__ = ("invitation", "nonces", "key_offers", "broadcast", "outcome", "rejection", "log", "dealings", "survivors", "consents", "chunk")
    INVITATION_FIELD_NUMBER: _ClassVar[int]
    NONCES_FIELD_NUMBER: _ClassVar[int]
    KEY_OFFERS_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    REJECTION_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    DEALINGS_FIELD_NUMBER: _ClassVar[int]
    SURVIVORS_FIELD_NUMBER: _ClassVar[int]
    CONSENTS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    invitation: Invitation
    nonces: Nonces
    key_offers: KeyOffers
    broadcast: Broadcast
    outcome: Outcome
    rejection: Rejection
    log: LogExcerpt
    dealings: Dealings
    survivors: Survivors
    consents: Consents
    chunk: Chunk
    def __init__(self, invitation: _Optional[_Union[Invitation, _Mapping]] = ..., nonces: _Optional[_Union[Nonces, _Mapping]] = ..., key_offers: _Optional[_Union[KeyOffers, _Mapping]] = ..., broadcast: _Optional[_Union[Broadcast, _Mapping]] = ..., outcome: _Optional[_Union[Outcome, _Mapping]] = ..., rejection: _Optional[_Union[Rejection, _Mapping]] = ..., log: _Optional[_Union[LogExcerpt, _Mapping]] = ..., dealings: _Optional[_Union[Dealings, _Mapping]] = ..., survivors: _Optional[_Union[Survivors, _Mapping]] = ..., consents: _Optional[_Union[Consents, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("total", "data")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    total: int
    data: bytes
    def __init__(self, total: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol_version", "proposal_digest", "epoch", "log_length")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    PROPOSAL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LOG_LENGTH_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    proposal_digest: bytes
    epoch: bytes
    log_length: int
    def __init__(self, protocol_version: _Optional[int] = ..., proposal_digest: _Optional[bytes] = ..., epoch: _Optional[bytes] = ..., log_length: _Optional[int] = ...) -> None: ...

class Invitation(_message.Message):
    __slots__ = ("attempt",)
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    def __init__(self, attempt: _Optional[int] = ...) -> None: ...

class Nonce(_message.Message):
    __slots__ = ("attempt", "nonce")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    nonce: bytes
    def __init__(self, attempt: _Optional[int] = ..., nonce: _Optional[bytes] = ...) -> None: ...

class Nonces(_message.Message):
    __slots__ = ("nonces",)
    NONCES_FIELD_NUMBER: _ClassVar[int]
    nonces: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, nonces: _Optional[_Iterable[bytes]] = ...) -> None: ...

class KeyOffer(_message.Message):
    __slots__ = ("epoch", "public_key", "signature", "capsules")
    class CapsulesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    CAPSULES_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    public_key: bytes
    signature: bytes
    capsules: _containers.ScalarMap[int, bytes]
    def __init__(self, epoch: _Optional[bytes] = ..., public_key: _Optional[bytes] = ..., signature: _Optional[bytes] = ..., capsules: _Optional[_Mapping[int, bytes]] = ...) -> None: ...

class KeyOffers(_message.Message):
    __slots__ = ("offers",)
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    offers: _containers.RepeatedCompositeFieldContainer[KeyOffer]
    def __init__(self, offers: _Optional[_Iterable[_Union[KeyOffer, _Mapping]]] = ...) -> None: ...

class LogExcerpt(_message.Message):
    __slots__ = ("first_index", "lines")
    FIRST_INDEX_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    first_index: int
    lines: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, first_index: _Optional[int] = ..., lines: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Broadcast(_message.Message):
    __slots__ = ("epoch", "counter", "query", "log_head", "log", "relayed")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    LOG_HEAD_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    RELAYED_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    query: bytes
    log_head: bytes
    log: LogExcerpt
    relayed: _containers.RepeatedCompositeFieldContainer[Contribution]
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., query: _Optional[bytes] = ..., log_head: _Optional[bytes] = ..., log: _Optional[_Union[LogExcerpt, _Mapping]] = ..., relayed: _Optional[_Iterable[_Union[Contribution, _Mapping]]] = ...) -> None: ...

class Query(_message.Message):
    __slots__ = ("step", "arrays")
    STEP_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    step: int
    arrays: _containers.RepeatedCompositeFieldContainer[Array]
    def __init__(self, step: _Optional[int] = ..., arrays: _Optional[_Iterable[_Union[Array, _Mapping]]] = ...) -> None: ...

class Array(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class Contribution(_message.Message):
    __slots__ = ("epoch", "counter", "masked", "signature", "log_head", "salt", "replay_signature", "steps_before")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    MASKED_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    LOG_HEAD_FIELD_NUMBER: _ClassVar[int]
    SALT_FIELD_NUMBER: _ClassVar[int]
    REPLAY_SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    STEPS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    masked: bytes
    signature: bytes
    log_head: bytes
    salt: bytes
    replay_signature: bytes
    steps_before: int
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., masked: _Optional[bytes] = ..., signature: _Optional[bytes] = ..., log_head: _Optional[bytes] = ..., salt: _Optional[bytes] = ..., replay_signature: _Optional[bytes] = ..., steps_before: _Optional[int] = ...) -> None: ...

class Dealing(_message.Message):
    __slots__ = ("epoch", "counter", "public_key", "commitment", "sealed", "abstains", "escrow")
    class SealedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    COMMITMENT_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    ABSTAINS_FIELD_NUMBER: _ClassVar[int]
    ESCROW_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    public_key: bytes
    commitment: bytes
    sealed: _containers.ScalarMap[int, bytes]
    abstains: bool
    escrow: bytes
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., public_key: _Optional[bytes] = ..., commitment: _Optional[bytes] = ..., sealed: _Optional[_Mapping[int, bytes]] = ..., abstains: _Optional[bool] = ..., escrow: _Optional[bytes] = ...) -> None: ...

class Dealt(_message.Message):
    __slots__ = ("public_key", "commitment", "sealed")
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    COMMITMENT_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    public_key: bytes
    commitment: bytes
    sealed: bytes
    def __init__(self, public_key: _Optional[bytes] = ..., commitment: _Optional[bytes] = ..., sealed: _Optional[bytes] = ...) -> None: ...

class Dealings(_message.Message):
    __slots__ = ("epoch", "counter", "dealt")
    class DealtEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Dealt
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Dealt, _Mapping]] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    DEALT_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    dealt: _containers.MessageMap[int, Dealt]
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., dealt: _Optional[_Mapping[int, Dealt]] = ...) -> None: ...

class Survivors(_message.Message):
    __slots__ = ("epoch", "counter", "sites")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    sites: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., sites: _Optional[_Iterable[int]] = ...) -> None: ...

class Consent(_message.Message):
    __slots__ = ("epoch", "counter", "signature")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    signature: bytes
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Consents(_message.Message):
    __slots__ = ("epoch", "counter", "signatures")
    class SignaturesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    signatures: _containers.ScalarMap[int, bytes]
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., signatures: _Optional[_Mapping[int, bytes]] = ...) -> None: ...

class Shares(_message.Message):
    __slots__ = ("epoch", "counter", "shares", "next")
    class SharesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COUNTER_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    epoch: bytes
    counter: int
    shares: _containers.ScalarMap[int, bytes]
    next: Dealing
    def __init__(self, epoch: _Optional[bytes] = ..., counter: _Optional[int] = ..., shares: _Optional[_Mapping[int, bytes]] = ..., next: _Optional[_Union[Dealing, _Mapping]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("reason",)
    class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REASON_UNSPECIFIED: _ClassVar[Refusal.Reason]
        REASON_PROTOCOL: _ClassVar[Refusal.Reason]
        REASON_LOCAL_FAULT: _ClassVar[Refusal.Reason]
    REASON_UNSPECIFIED: Refusal.Reason
    REASON_PROTOCOL: Refusal.Reason
    REASON_LOCAL_FAULT: Refusal.Reason
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: Refusal.Reason
    def __init__(self, reason: _Optional[_Union[Refusal.Reason, str]] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("log", "model_file")
    LOG_FIELD_NUMBER: _ClassVar[int]
    MODEL_FILE_FIELD_NUMBER: _ClassVar[int]
    log: LogExcerpt
    model_file: bytes
    def __init__(self, log: _Optional[_Union[LogExcerpt, _Mapping]] = ..., model_file: _Optional[bytes] = ...) -> None: ...

class CoSignature(_message.Message):
    __slots__ = ("signature",)
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    signature: bytes
    def __init__(self, signature: _Optional[bytes] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Rejection(_message.Message):
    __slots__ = ("reason", "protocol_version")
    class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        REASON_UNSPECIFIED: _ClassVar[Rejection.Reason]
        REASON_VERSION: _ClassVar[Rejection.Reason]
        REASON_OTHER_PROPOSAL: _ClassVar[Rejection.Reason]
        REASON_PROTOCOL: _ClassVar[Rejection.Reason]
        REASON_LOG_AHEAD: _ClassVar[Rejection.Reason]
    REASON_UNSPECIFIED: Rejection.Reason
    REASON_VERSION: Rejection.Reason
    REASON_OTHER_PROPOSAL: Rejection.Reason
    REASON_PROTOCOL: Rejection.Reason
    REASON_LOG_AHEAD: Rejection.Reason
    REASON_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    reason: Rejection.Reason
    protocol_version: int
    def __init__(self, reason: _Optional[_Union[Rejection.Reason, str]] = ..., protocol_version: _Optional[int] = ...) -> None: ...

class Attendance(_message.Message):
    __slots__ = ("capacity",)
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    capacity: int
    def __init__(self, capacity: _Optional[int] = ...) -> None: ...

class Agenda(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("proposal_digest", "is_called")
        PROPOSAL_DIGEST_FIELD_NUMBER: _ClassVar[int]
        IS_CALLED_FIELD_NUMBER: _ClassVar[int]
        proposal_digest: bytes
        is_called: bool
        def __init__(self, proposal_digest: _Optional[bytes] = ..., is_called: _Optional[bool] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Agenda.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[Agenda.Item, _Mapping]]] = ...) -> None: ...

class StudyId(_message.Message):
    __slots__ = ("proposal_digest",)
    PROPOSAL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    proposal_digest: bytes
    def __init__(self, proposal_digest: _Optional[bytes] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Answers(_message.Message):
    __slots__ = ("items",)
    class Answer(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ANSWER_NONE: _ClassVar[Answers.Answer]
        ANSWER_APPROVED: _ClassVar[Answers.Answer]
        ANSWER_DECLINED: _ClassVar[Answers.Answer]
        ANSWER_UNUSABLE: _ClassVar[Answers.Answer]
        ANSWER_FINISHED: _ClassVar[Answers.Answer]
    ANSWER_NONE: Answers.Answer
    ANSWER_APPROVED: Answers.Answer
    ANSWER_DECLINED: Answers.Answer
    ANSWER_UNUSABLE: Answers.Answer
    ANSWER_FINISHED: Answers.Answer
    class Item(_message.Message):
        __slots__ = ("proposal_digest", "answer")
        PROPOSAL_DIGEST_FIELD_NUMBER: _ClassVar[int]
        ANSWER_FIELD_NUMBER: _ClassVar[int]
        proposal_digest: bytes
        answer: Answers.Answer
        def __init__(self, proposal_digest: _Optional[bytes] = ..., answer: _Optional[_Union[Answers.Answer, str]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Answers.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[Answers.Item, _Mapping]]] = ...) -> None: ...
