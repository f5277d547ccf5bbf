"""Teachers: slow or paid judges of a model's replies, which `adapt` distils into a head that needs none of them."""

from rapcal_hf.teachers.api import ApiTeacher
from rapcal_hf.teachers.column import ColumnTeacher
from rapcal_hf.teachers.config import TeacherConfig
from rapcal_hf.teachers.function import FunctionTeacher
from rapcal_hf.teachers.nli import NLITeacher
from rapcal_hf.teachers.teacher import TeacherError

__all__ = ["ApiTeacher", "ColumnTeacher", "FunctionTeacher", "NLITeacher", "TeacherConfig", "TeacherError"]
