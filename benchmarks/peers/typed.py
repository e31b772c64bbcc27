"""The annotated parameters, the same for tick and its peers."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

SIGNATURE = "hook: UUID, amount: Decimal, due: datetime, number: int"
IMPORTS = "from datetime import datetime\nfrom decimal import Decimal\nfrom uuid import UUID\n"
PARAMS = '{"amount":"9.90","due":"2027-03-01T09:00:00Z","hook":"0f8fad5b-d9cb-469f-a165-70867728950e","number":%d}'
# The same as Python, for the task whose number is in `number`.
ARGUMENTS = 'dict(hook=UUID(int=number), amount=Decimal("9.90"), due=datetime(2027, 3, 1, 9), number=number)'


def decoder():
    """The quickest way that we know for a peer to come by the same values."""
    import msgspec

    class Params(msgspec.Struct):
        hook: UUID
        amount: Decimal
        due: datetime
        number: int

    return msgspec.json.Decoder(Params).decode
