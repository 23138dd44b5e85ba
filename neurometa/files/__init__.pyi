from .reading import from_frame as from_frame
from .reading import read as read
from .writing import to_frame as to_frame
from .writing import write as write
