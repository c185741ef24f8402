"""Reading true classes from label tables."""

import pytest

import advdemo
from advdemo.datasets.label_csv import read_label_csv
from advdemo.models.class_names import ClassNames, read_imagenet_names

IMAGE_NAMES = ("007.png", "más/b.jpg")
CLASS_NAMES = ("sea lion", "cat", "dog")


@pytest.fixture
def read_table(tmp_path):
    def read(content, image_names=IMAGE_NAMES, class_names=CLASS_NAMES):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_label_csv(path, image_names, ClassNames(class_names))

    return read


@pytest.mark.parametrize(
    "content",
    [
        "007.png,sea lion\nmás/b.jpg,dog",
        "\ufeffMy photos;;\r\n\r\nLabel;File;\r\nSea_Lion ;7;\r\n;;\r\ndog;más\\B.JPG;\r\n",
        "file\tclass\r007\t0\rmás/b.jpg\t2.0\r".encode("utf-16"),
        "sep=;\n007.png;0\nC:\\photos\\más\\b.jpg;2".encode("cp1252"),
        ',image,label,predicted\n0,"007.png",0,1\n1,b.jpg,2,1\n2,gone.png,1,1',
        "007.png,sea\xa0lion\nma\u0301s/b.jpg,2.000e+00",
        "007.png;0,0\nb.jpg;2,0",
        "007.png|sea lion\nb.jpg|dog",
        'file,label,note\n007.png,0,"two\nlines; and, more"\nb.jpg,2,5" tall',
        "file;label;note\n007.png;0;blurred\nb.jpg;2",
        "007.png 0\nb.jpg 2\n",
        "007.png sea lion\nb.jpg dog\n",
    ],
)
def test_read_label_csv_accepts_spreadsheet_dialects(read_table, content):
    assert read_table(content) == {"007.png": "sea lion", "más/b.jpg": "dog"}


@pytest.mark.parametrize(
    "content",
    [
        "image,truth,label_confidence\n007.png,dog,1.0",
        "image,labeller,label\n007.png,cat,dog",
        "image,labeller,animal\n007.png,1,dog",
        "image,class_id,animal\n007.png,1,dog",
        "image,class id,class name\n007.png,2,dog",
        "image,class_id\n007.png,2",
        "image,predicted,actual\n007.png,cat,dog",
        ",image,animal\n0,007.png,2",
        "1,007.png,dog",
        "id,file,confirmed_label\n0,007.png,dog",
    ],
)
def test_read_label_csv_selects_class_column(read_table, content):
    assert read_table(content) == {"007.png": "dog"}


def test_read_label_csv_does_not_take_row_index_for_numeric_image_name(read_table):
    content = ",id,label\n0,2,cat\n1,0,dog\n2,1,dog"
    expected = {"2.png": "cat", "0.png": "dog", "1.png": "dog"}
    assert read_table(content, list(expected)) == expected


def test_read_label_csv_does_not_take_class_index_for_numeric_image_name(read_table):
    image_names = ["0.png", "1.png", "2.png"]
    expected = {"0.png": "cat", "1.png": "dog", "2.png": "sea lion"}
    assert read_table("label,id\n1,0\n2,1\n0,2", image_names) == expected


def test_read_label_csv_distinguishes_names_by_letter_case(read_table):
    expected = {"A.png": "cat", "a.png": "dog"}
    assert read_table("A.png,cat\na.png,dog", list(expected)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "ImageId,PredictionString\nval_1,n02510455 10 12 200 210 n02510455 1 2 3 4 \n",
        "val_1.JPEG 388\nval_2.JPEG 0\n",
        "val_1.JPEG\tn02510455\t0\t32\t44\t62\n",
    ],
)
def test_read_label_csv_accepts_imagenet_tables(read_table, content):
    assert read_table(content, ["val_1.JPEG"], read_imagenet_names()) == {
        "val_1.JPEG": "giant panda"
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("007.png,cat\nb.jpg,dgo", "Line 2: There is no class 'dgo'"),
        ("007.png,cat\n007.png,dog", "Line 2: '007.png' is cat in an earlier line"),
        ("007.png,cat,dog", "Columns 2 and 3 could each be the class"),
        ("image,label,class\n007.png,1,dog", "Columns 2 and 3 could each be the class"),
        ("image,label,note\n007.png,,cat", "Column 2 is empty"),
        ("1,007.png,dgo", "name it 'label'"),
        (",image\n0,007.png", "name it 'label'"),
        ("image,label_confidence\n007.png,1.0", "name it 'label'"),
        ("id,file\n0,007.png", "name it 'label'"),
        ("id,file,label_confidence\n0,007.png,1.0", "name it 'label'"),
        ("idx,file,prediction\n0,007.png,cat", "name it 'label'"),
        ("file,labeller,label_confidence\n007.png,1,1.0", "name it 'label'"),
        ("file,class_id,label_confidence\n007.png,1,1.0", "name it 'label'"),
        ('image,label,note\n007.png,cat,"blurred\nb.jpg,dog,', "Line 2 has an unclosed"),
        ("007.png,1\nabsent.png,3", "count from 1"),
        ("007.png,0\nb.jpg,3", "Line 2: There is no class 3"),
        ("007.png,n02510455", "WordNet id n02510455 is not a class"),
        ("other.png,cat", "No row names an image"),
        (b"PK\x03\x04\x00\xff", "save it as CSV"),
    ],
)
def test_read_label_csv_rejects_ambiguous_table(read_table, content, message):
    with pytest.raises(advdemo.InputError, match=message):
        read_table(content)


@pytest.mark.parametrize(("name", "encoding"), [("панда", "cp1251"), ("ねこ", "shift_jis")])
@pytest.mark.parametrize("template", ["{}.png,cat", "{}.png,cat\na.png,cat", "a.png,{}"])
def test_read_label_csv_names_encoding_as_cause(read_table, name, encoding, template):
    with pytest.raises(advdemo.InputError, match="save it as CSV UTF-8"):
        read_table(template.format(name).encode(encoding), [f"{name}.png", "a.png"], ["cat", name])
