"""The service's own table, in the database that it shares with Steppe."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Sandbox(Base):
    __tablename__ = "sandboxes"

    id: Mapped[str] = mapped_column(primary_key=True)
    """Also the ID of its job."""
    tenant: Mapped[str] = mapped_column(index=True)
    image: Mapped[str]
