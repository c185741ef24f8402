BEGIN TRANSACTION;
CREATE TABLE outcomes (
        image TEXT, version TEXT, setting INTEGER, row TEXT, overlaps TEXT,
        PRIMARY KEY (image, version, setting)
    );
INSERT INTO "outcomes" VALUES('a.png','e216e03edf5b9d201298a1107984714c8b3fb99728ee7937afd6b8dc6ddea7aa',0,'{"image": "a.png", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": false, "hidden": 0.7309941520467836, "preserved": 0.9403268719118206, "linf": 2, "pixels_changed": 7189, "gradient_calls": 2, "queries": 0, "seconds": 0.22329197399994882}','{}');
INSERT INTO "outcomes" VALUES('b.png','1fcfb2b975be30a9f11c3ff41de313ceb2796c31d1cd640b533b418df08258af',0,'{"image": "b.png", "method": "bim", "epsilon": 5, "iterations": 2, "status": "ok", "fooled": false, "hidden": 0.6739130434782609, "preserved": 0.9469543147208122, "linf": 2, "pixels_changed": 7098, "gradient_calls": 2, "queries": 0, "seconds": 0.21024816900035148}','{}');
CREATE TABLE plan (identity TEXT);
INSERT INTO "plan" VALUES('["IMAGE_DIRECTORY", "c765eed7bfadef6a5948f69b98c75d17", [{"model": "camvid-mobile", "method": "bim", "erase": "Building", "epsilon": 5, "alpha": 1.0, "iterations": 2, "loss": "mse", "random_start": false, "seed": 0}], []]');
COMMIT;
