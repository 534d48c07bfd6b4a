"""The small part of protobuf that verifying a receipt needs."""

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class Message:
    """A parsed message. Raises `ValueError` where parsers could disagree on its content."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[int | bytes | None]] = {}
        at = 0
        while at < len(data):
            key, at = _read_varint(data, at)
            number, wire_type = key >> 3, key & 7
            value: int | bytes | None
            if wire_type == _VARINT:
                value, at = _read_varint(data, at)
            elif wire_type == _BYTES:
                size, at = _read_varint(data, at)
                value, at = data[at : at + size], at + size
            elif wire_type in (_FIXED64, _FIXED32):
                value, at = None, at + (8 if wire_type == _FIXED64 else 4)
            else:
                raise ValueError("a protobuf field has an unknown wire type")
            if at > len(data) or not 0 < number < 1 << 29:
                raise ValueError("a protobuf field is malformed")
            self._fields.setdefault(number, []).append(value)

    def has(self, number: int) -> bool:
        """Returns whether the field is present."""
        return number in self._fields

    def integer(self, number: int) -> int:
        """Returns a singular varint field, or 0 if it is absent."""
        values = self._fields.get(number, [0])
        if len(values) != 1 or not isinstance(values[0], int):
            raise ValueError("a protobuf field is repeated or has the wrong type")
        return values[0]

    def repeated(self, number: int) -> list[bytes]:
        """Returns the items of a repeated field of bytes or messages."""
        values = self._fields.get(number, [])
        items = [value for value in values if isinstance(value, bytes)]
        if len(items) != len(values):
            raise ValueError("a protobuf field has the wrong type")
        return items

    def content(self, number: int) -> bytes:
        """Returns a singular field of bytes or text, which is empty if it is absent."""
        items = self.repeated(number)
        if len(items) > 1:
            raise ValueError("a protobuf field is repeated")
        return items[0] if items else b""

    def child(self, *numbers: int) -> "Message":
        """Returns the nested message at a path of singular fields."""
        message = self
        for number in numbers:
            message = Message(message.content(number))
        return message

    def lookup(self, number: int, key: bytes) -> "Message":
        """Returns the message under `key` in a map field."""
        found = [item for item in map(Message, self.repeated(number)) if item.content(1) == key]
        if len(found) != 1:
            raise ValueError(f"it must have exactly one {key.decode()}")
        return found[0].child(2)


def encode(number: int, value: int | bytes) -> bytes:
    """Encodes one field, even if it has its default value."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    return _varint(number << 3 | _BYTES) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80 and value < 1 << 64:
            return value, at + count + 1
    raise ValueError("a protobuf number is malformed")
