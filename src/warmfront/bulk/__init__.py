"""Work with all requests in view: the order to send them in, and the markers of a batch."""

from warmfront.bulk.batch import BatchPlanner
from warmfront.bulk.message_batch import mark_batch
from warmfront.bulk.ordering import order

__all__ = ["BatchPlanner", "mark_batch", "order"]
