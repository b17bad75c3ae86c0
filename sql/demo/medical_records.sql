-- Made after the default admin policies were added, so it has none: only the patient gets in.
CREATE TABLE medical_records (
  id         integer PRIMARY KEY,
  patient_id text NOT NULL,
  finding    text NOT NULL
);
ALTER TABLE medical_records ENABLE ROW LEVEL SECURITY;
CREATE POLICY medical_records_patient ON medical_records USING (patient_id = (SELECT rebase.uid()));
INSERT INTO medical_records VALUES (1, 'ann', 'Allergic to penicillin');
